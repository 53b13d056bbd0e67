"""The `asczoo` command. Parsing and printing only; the library is imported inside each command, so help is instant."""
