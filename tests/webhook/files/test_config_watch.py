import pytest

from tests.webhook.background import running, until
from webhook.errors import InputError
from webhook.files import config_watch
from webhook.policy.model.config import Mode


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(config_watch, "POLL_SECONDS", 0.001)


HAMI, OFF = "mode: Hami\n", "mode: Disabled\n"
# What each poll finds, and the modes applied.
POLLS = {
    "a change": ([HAMI] * 3 + [OFF] * 3, [Mode.HAMI, Mode.DISABLED]),
    "a new comment": ([HAMI] * 3 + [HAMI + "# x"] * 3, [Mode.HAMI]),
    "half written": ([HAMI] * 2 + ["mode:"] + [OFF] * 2, [Mode.HAMI, Mode.DISABLED]),
    "empty for a moment": ([HAMI] * 2 + [""] * 5 + [HAMI] * 2, [Mode.HAMI]),
    "emptied for good": ([HAMI] * 2 + [""] * 12, [Mode.HAMI, Mode.DEVICE_PLUGIN]),
}


@pytest.mark.parametrize(("texts", "want"), POLLS.values(), ids=POLLS)
async def test_only_settled_files_are_applied(monkeypatch, texts, want):
    left, applied, reports = [*texts, texts[-1]], [], []
    monkeypatch.setattr(config_watch, "_read", lambda _: (left.pop(0) if left else texts[-1], None))
    async with running(config_watch.follow_config("c.yaml", applied.append, reports.append)):
        await until(lambda: not left)
    assert ([config.mode for config in applied], reports) == (want, [])


async def test_a_config_map_goes_bad_and_recovers(tmp_path, caplog):
    applied, reports = [], []

    def mount(version, text):
        (tmp_path / version).mkdir()
        (tmp_path / version / "config.yaml").write_text(text)
        (tmp_path / "..new").symlink_to(version)
        (tmp_path / "..new").replace(tmp_path / "..data")

    def apply(config):
        if config.mode is Mode.HAMI_CORE:
            raise InputError("not here")
        applied.append(config.mode)

    path = tmp_path / "config.yaml"
    path.symlink_to("..data/config.yaml")
    mount("1", HAMI)
    async with running(config_watch.follow_config(str(path), apply, reports.append)):
        await until(lambda: applied)
        mount("2", "mod: Hami")
        await until(lambda: len(reports) == 1)
        mount("3", "mode: HamiCore")
        await until(lambda: len(reports) == 2)
        (tmp_path / "..data").unlink()
        await until(lambda: len(reports) == 3)
        mount("4", OFF)
        await until(lambda: len(reports) == 4)
    assert applied == [Mode.HAMI, Mode.DISABLED]
    assert reports == [
        f"{path}: unknown key 'mod'. Did you mean mode?",
        "not here",
        f"{path}: cannot be read: No such file or directory",
        None,
    ]
    assert len([entry for entry in caplog.records if entry.levelname == "ERROR"]) == 3
