import json
import subprocess
import sys

import asczoo


def test_the_table_has_a_row_for_each_model(run_command):
    status, output, _ = run_command("list")
    rows = {line.split()[0]: line.split() for line in output.splitlines()}
    assert status == 0
    assert rows["cp_mobile"][1:9] == ["classification", "1", "s,", "32", "kHz", "1x256x65", "61,148", "29.4M"]
    assert {"bc_pacn_64", "crnn", "se_trans"} <= rows.keys()


def test_filters_agree_with_the_library(run_command):
    def names(*options):
        return [model["name"] for model in json.loads(run_command("list", "--json", *options)[1])]

    zoo = names()
    assert names("--pretrained") == asczoo.list_models(pretrained=True)
    assert names("--task", "detection") == [name for name in asczoo.list_models("detection") if name in zoo]
    assert names("cp_*") == ["cp_mobile", "cp_mobile_se"]
    assert names("cp_*", "--budget", "dcase2024", "--max-bytes", "125000", "--precision", "fp16") == ["cp_mobile"]
    assert [model["weights"] for model in json.loads(run_command("list", "bc*.esc10", "--json")[1])] == [
        ["bc_pacn_64.esc10"]
    ]
    assert run_command("list", "nothing*")[0] == 0
    assert run_command("list", "--task", "tagging")[0] == 2


def test_listing_does_not_wait_for_torch():
    code = "import sys; sys.modules['torch'] = None; from asczoo.cli.app import main; main(['list'])"
    words = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert "cp_mobile" in words
