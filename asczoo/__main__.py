"""`python -m asczoo`, which is also how torchrun starts the command."""

from asczoo.cli.app import main

if __name__ == "__main__":
    main()
