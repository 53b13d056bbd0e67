from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from asczoo.model import Card
from asczoo.zoo.card import render_card

MARKUP = ["<b>bold</b>", "![x](x.png)", "a | b", "*star* _under_", "`code` ~~gone~~", "&amp; \\", "=1+1", "# 001"]


def test_the_hub_reads_the_metadata(model):
    model.card = Card("ESC-10", "ESC-10, by K. J. Piczak", "CC-BY-4.0", scores={"accuracy, fold 5": 0.875})
    data = ModelCard(render_card(model)).data
    assert (data.library_name, data.pipeline_tag) == ("asczoo", "audio-classification")
    assert (data.license, data.datasets) == ("cc-by-4.0", ["esc-10"])
    (result,) = data.eval_results
    assert (result.metric_name, result.metric_value, result.dataset_name) == (
        "accuracy, fold 5",
        0.875,
        model.card.data,
    )


def test_a_card_claims_nothing_that_was_not_stated(model):
    model.card.scores = {"accuracy": float("nan")}
    data = ModelCard(render_card(model)).data
    assert (data.license, data.datasets, data.eval_results) == (None, None, None)


def test_users_text_stays_text(model):
    model.reset_head([*MARKUP, "two\nlines\x1b[2J", "metro_station"])
    breakout = "x\n---\nlibrary_name: other\n```\n# Heading\n<b>"
    model.card = Card(breakout, breakout, breakout, breakout, {breakout: 1.0}, breakout)
    card = ModelCard(render_card(model))
    assert (card.data.library_name, card.data.license) == ("asczoo", "other")

    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(card.text)
    spans = [span for token in tokens for span in token.children or ()]
    assert {span.type for span in spans} == {"text"}
    assert {*MARKUP, "two lines\\x1b[2J", " ".join(breakout.split())} <= {span.content for span in spans}
    assert [token.type for token in tokens].count("heading_open") == 5
    assert [token.content for token in tokens if token.type == "code_block"] == [breakout + "\n"]
    assert "| metro_station |" in card.text
