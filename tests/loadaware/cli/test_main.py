import pytest
import typer
import yaml
from typer.testing import CliRunner

from loadaware.cli import build_app, main
from loadaware.core.feasibility.check import BIND_MARKER
from tests.support.policies import enabling


def exit_of(monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", ["loadaware", *map(str, arguments)])
    with pytest.raises(SystemExit) as caught:
        main()
    return caught.value.code


def test_help_shows_every_flag_whole_in_a_narrow_terminal():
    app = build_app()
    for name, command in typer.main.get_command(app).commands.items():
        shown = CliRunner().invoke(app, [name, "--help"], env={"COLUMNS": "50"}).stdout
        assert [flag for each in command.params for flag in each.opts if flag[0] == "-" and flag not in shown] == []


@pytest.mark.parametrize("name", ["serve", "doctor", "watch"])
def test_every_flag_of_a_daemon_has_its_variable(name):
    command = typer.main.get_command(build_app((name,))).commands[name]
    assert {option.name for option in command.params if not option.envvar} <= {"output"}


def test_ctrl_c_while_a_command_is_imported_ends_quietly(monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("loadaware.cli.import_module", interrupted)
    assert exit_of(monkeypatch, "top") == 130


def test_a_file_that_cannot_be_written_is_named(monkeypatch, tmp_path):
    message = exit_of(monkeypatch, "scheduler-config", "--url", "http://127.0.0.1:1", "--output", tmp_path)
    assert message == f"error: cannot write {tmp_path}: Is a directory"


def test_a_format_is_not_taken_for_a_file_name(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    assert exit_of(monkeypatch, "scheduler-config", "--url", "http://127.0.0.1:1", "--output", "json") == 2
    assert "not a format" in capsys.readouterr().err


@pytest.mark.parametrize("path", ["", "/", "/extender", "/extender/"])
def test_only_marked_pods_are_bound_however_the_url_ends(path, monkeypatch, tmp_path, capsys):
    (config := tmp_path / "gangs.yaml").write_text(yaml.safe_dump(enabling("Coscheduling")))
    flags = ("--url", f"http://127.0.0.1:1{path}", "--config", config, "--scheduler-name", "second")
    assert exit_of(monkeypatch, "scheduler-config", *flags, "--bind-only-marked") == 0
    assert yaml.safe_load(capsys.readouterr().out)["extenders"][-1]["managedResources"] == [{"name": BIND_MARKER}]


def test_watch_names_a_bad_address_in_its_file(monkeypatch, tmp_path):
    (config := tmp_path / "watch.yaml").write_text("listen: nowhere")
    message = exit_of(monkeypatch, "watch", "--config", config, "--prometheus", "http://127.0.0.1:1")
    assert message.startswith("error: listen: 'nowhere' is not HOST:PORT")
