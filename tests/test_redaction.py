import pytest

from expt import redaction


@pytest.mark.parametrize("name", ["HF_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "--api-key"])
def test_credentials_are_known_by_name(name):
    assert redaction.known({name: "hunter2hunter2"}) == ["hunter2hunter2"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("TOKENIZERS_PARALLELISM", "disabled"), ("MAX_TOKEN", "1000000"), ("--pad_token", "<|pad|>")],
)
def test_look_alikes_are_left_alone(name, value):
    assert redaction.known({name: value}) == []


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("postgresql://me:p%40ss@db/x", "postgresql://me:***@db/x"),
        ("http://me:a@b@host:5000/", "http://me:***@host:5000/"),
        ("https://ghp_abc@host/repo", "https://***@host/repo"),
        ("postgresql://db/x?password=abc&ssl=1", "postgresql://db/x?password=***&ssl=1"),
        ("http://host:5000/a@b", "http://host:5000/a@b"),
    ],
)
def test_a_uri_loses_only_its_password(uri, shown):
    assert redaction.redact(uri, []) == shown
