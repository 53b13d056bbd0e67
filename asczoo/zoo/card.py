"""A model's card, as Markdown."""

from asczoo.model import AudioModel


def render_card(model: AudioModel) -> str:
    """The text of a checkpoint's `README.md`."""
    card = model.card
    facts = {"Data": card.data, "Licence": card.license, "Recipe": card.recipe, **card.scores}
    return "".join(f"- {name}: {value}\n" for name, value in facts.items())
