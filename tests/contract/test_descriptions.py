"""The OpenAPI and AsyncAPI descriptions, by their standard validators and against the real server."""

import json
import shutil
import sys
from pathlib import Path

import jsonschema
import pytest
from openapi_spec_validator import validate

from tests.live.serving import example_live, example_store, serving
from tests.services.processes import Unavailable, run_checked
from tools.generate import SCHEMAS

ASYNCAPI_PARSER = "@asyncapi/parser@3.6.6"
VALIDATE = """
const { Parser } = require("@asyncapi/parser");
new Parser().validate(require("fs").readFileSync(process.argv[1], "utf8"))
  .then((found) => found.filter((each) => each.severity === 0).map((each) => each.message))
  .then((errors) => console.log(JSON.stringify(errors)));
"""


@pytest.fixture
def client(store_url):
    with serving(example_live(store=example_store(url=store_url))) as client:
        yield client


def test_openapi_is_valid_and_describes_every_route_but_the_pages():
    with serving(example_live()) as client:
        description = client.get("/api/v1/openapi.json").json()
        served = {(route.method.lower(), route.resource.canonical) for route in client.app.router.routes()}
    validate(description)
    described = {(method, path) for path, methods in description["paths"].items() for method in methods}
    assert described == {(method, path) for method, path in served if method != "head"} - {
        ("get", "/"),
        ("get", "/static/{name}"),
    }


def test_real_answers_fit_their_descriptions(client):
    description = client.get("/api/v1/openapi.json").json()
    names = {
        "nodes": "n1",
        "users": "ana",
        "accounts": "physics",
        "queues": "gpu",
        "jobs": "92",
        "findings": "job_idle/101",
    }
    for path, methods in description["paths"].items():
        if content := methods.get("get", {"responses": {"200": {"content": {}}}})["responses"]["200"]["content"].get(
            "application/json"
        ):
            route = path.replace("{name}", names.get(path.split("/")[3], ""))
            answer = client.get(route, params={"at": "now"} if path.endswith("moment") else {})
            assert answer.status_code == 200, route
            jsonschema.validate(answer.json(), content["schema"] | {"components": description["components"]})


@pytest.mark.full
def test_schemathesis_finds_no_fault(client, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{client.base_url}/api/v1/openapi.json"]
    command += ["--checks", checks, "--phases", "coverage,fuzzing", "--seed", "1", "--max-examples", "40"]
    result = run_checked(command, cwd=tmp_path, timeout=550, check=False, env={"NO_PROXY": "127.0.0.1"})
    assert result.returncode == 0, result.stdout[-8000:]


def test_each_example_message_fits_its_channel():
    description = json.loads((SCHEMAS / "asyncapi.json").read_text())
    for topic, channel in description["channels"].items():
        (message,) = channel["messages"].values()
        examples = sorted(SCHEMAS.glob(f"examples/{topic}*.json"))
        assert examples and channel["address"] == f"nodetide.{{cluster}}.{topic}"
        for example in examples:
            schema = message["payload"] | {"components": description["components"]}
            jsonschema.Draft7Validator(schema).validate(json.loads(example.read_text()))


@pytest.mark.full
def test_asyncapis_own_parser_takes_the_description_and_refuses_a_broken_one(tmp_path):
    if not shutil.which("npm"):
        raise Unavailable("npm is not installed: this test uses it to fetch AsyncAPI's parser")
    options = "--no-save", "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"
    run_checked(["npm", "install", "--prefix", tmp_path, *options, ASYNCAPI_PARSER], timeout=400)
    (tmp_path / "broken.json").write_text((SCHEMAS / "asyncapi.json").read_text().replace('"send"', '"shout"'))

    def errors(path):
        return json.loads(run_checked(["node", "-e", VALIDATE, path], cwd=tmp_path).stdout)

    assert errors(SCHEMAS / "asyncapi.json") == [] != errors(tmp_path / "broken.json")
