"""Parsing pandapower's JSON without importing or calling anything that the file names."""

import json

import pandapower as pp

from tieline_sim.cases.importers.pandapower_files.objects import parse_plain_json
from tieline_sim.cases.importers.pandapower_files.upgrade import upgrade_network


def parse_network_json(text: str | bytes) -> pp.pandapowerNet:
    document = parse_plain_json(text)
    if not isinstance(document, dict) or "bus" not in document.get("_object", document):
        raise ValueError("it has no bus table")
    return upgrade_network(pp.from_json_string(json.dumps(document)))
