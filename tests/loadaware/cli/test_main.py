import pytest
import typer
from typer.testing import CliRunner

from loadaware.cli import build_app, main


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


def test_ctrl_c_while_a_command_is_imported_ends_quietly(monkeypatch):
    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr("loadaware.cli.import_module", interrupted)
    assert exit_of(monkeypatch, "top") == 130


def test_a_file_that_cannot_be_written_is_named(monkeypatch, tmp_path):
    message = exit_of(monkeypatch, "scheduler-config", "--url", "http://127.0.0.1:1", "--output", tmp_path)
    assert message.startswith("error: ") and f"Is a directory: '{tmp_path}'" in message


@pytest.mark.parametrize("command", [("record",), ("scheduler-config", "--url", "http://127.0.0.1:1")])
def test_a_format_is_not_taken_for_a_file_name(command, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    assert exit_of(monkeypatch, *command, "--output", "json") == 2
    assert "not a format" in capsys.readouterr().err
