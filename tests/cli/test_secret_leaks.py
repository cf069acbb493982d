INHERITED = {
    "OPENAI_API_KEY_2": "leak-one",
    "DB_PASSWORD_PROD": "leak-two",
    "SECRET_VALUE": "leak-three",
    "PRIVATE_KEY": "leak-four\nleak-five",
}
TYPED = ["--token-value", "leak-six", '{"password":"leak-seven"}', "mysql://me:leak/eight@db/x"]


def test_no_byte_of_the_outputs_or_the_terminal_holds_a_secret(shell):
    script = 'env; echo "$PRIVATE_KEY" | tail -1; echo --token leak-nine "$@" | tee got'
    keys = ("measure.repeats=1", "measure.seconds=1", "+vars.api_token=918273645546")
    sweep = (*keys, "--", "sh", "-c", script, "sh", *TYPED, "${vars.api_token}")
    said = [shell.run(*verb, *sweep, env=INHERITED, whole=True) for verb in ([], ["plan"])]

    assert (shell.path / "got").read_text().split()[1:] == ["leak-nine", *TYPED, "918273645546"]
    files = [path for path in (shell.path / "outputs").rglob("*") if path.is_file()]
    assert {"mlflow.db", "rank0.log"} <= {path.name for path in files}
    places = {str(path): path.read_bytes() for path in files}
    places["terminal"] = "".join(one.stdout + one.stderr for one in said).encode()
    marks = (b"leak-", b"leak/", b"eight@", b"918273645546")
    assert [name for name, data in places.items() if any(mark in data for mark in marks)] == []
    (note,) = shell.folder().sweep.notes
    assert note.text == "measure.seconds does nothing for workload=command."
