"""Against what the real FBGEMM gave."""

import json
import re

import pytest
import torch
from cases import CASES, OPTIMIZERS, Make, fused_tables
from record import FILES, plain

RECORDED = json.loads((FILES / "cpu.json").read_text())


def assert_same(ours, theirs, where="result"):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), where
        for key in theirs:
            if key == "values" and "float" in theirs["dtype"]:
                assert ours[key] == pytest.approx(theirs[key], rel=1e-5, abs=1e-5), where
            else:
                assert_same(ours[key], theirs[key], f"{where}.{key}")
    elif isinstance(theirs, list) and any(isinstance(item, list | dict) for item in theirs):
        for at, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{where}[{at}]")
    else:
        assert ours == theirs, where


@pytest.mark.parametrize("name", CASES)
def test_a_case_gives_what_fbgemm_gave(name, device):
    assert_same(plain(CASES[name](Make(device))), RECORDED[name])


@pytest.mark.parametrize("name", RECORDED["schemas"])
def test_an_operator_has_fbgemms_arguments(name):
    def bare(schema):
        return re.sub(r"\(\w!\)", "", str(schema)).replace("SymInt", "int")

    assert bare(getattr(torch.ops.fbgemm, name).default._schema) == bare(RECORDED["schemas"][name])


def test_a_state_dict_of_fbgemms_loads():
    saved = {
        key: torch.tensor(one["values"], dtype=getattr(torch, one["dtype"])).view(one["shape"])
        for key, one in RECORDED["state_dicts"][2].items()
    }
    saved["momentum1_host"] += 3
    tables = fused_tables(Make("cpu"), **OPTIMIZERS["rowwise"])
    tables.load_state_dict(saved)
    assert tables.split_embedding_weights()[1].flatten().equal(saved["weights_host"][20:])
    assert tables.get_optimizer_state()[1]["sum"].tolist() == [3] * 7
