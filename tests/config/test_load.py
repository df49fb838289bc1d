import pickle

import pytest

from ibexd.config.load import BUILT_IN_UPSTREAMS, load_config
from ibexd.errors import ConfigError
from tests.support.gateway import write_config

URL = 'upstream.url = "http://127.0.0.1:9"\n'
RULE = "{ name = 'a', pattern = 'a1' }"


def refusal(folder, **options):
    with pytest.raises(ConfigError) as refused:
        load_config(folder, **options)
    assert str(refused.value).isprintable()
    return str(refused.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("guard.paks = []", "guard: unknown key 'paks'; did you mean 'packs'?"),
        ("zzz = 1", "unknown key 'zzz'; the choices are upstream, keys_sha256"),
        ('"a\\nb" = 1', r"unknown key 'a\nb'"),
        ("packs = []", "unknown key 'packs'; it belongs under [guard]"),
        ("guard.force_nonstream = true", "it belongs at the top, before any [table]"),
        ("server.workers = 2", "unknown key 'server'; it belongs in ibexd.toml"),
        ("guard.rules = [{ name = 'a', patern = 'a' }]", "rules[0]: unknown key 'patern'; did"),
        ("guard.rules = [{ name = 'a', pattern = 'a', url = 1 }]", "unknown key 'url'"),
        ("guard.rules = [{ name = 'a' }]", "guard.rules[0]: the key 'pattern' is missing"),
        ("guard.action = 'blok'", "guard.action: unknown value 'blok'; did you mean 'block'?"),
        ('guard.action = "it\'s\\n"', "guard.action: unknown value"),
        ("guard.packs = ['pi']", "guard.packs[0]: unknown value 'pi'; did you mean 'pii'?"),
        ("guard.actions = { pii = 'no' }", "guard.actions.pii: unknown value 'no'"),
        ("guard.actions = { emial = 'flag' }", "no pack or rule is 'emial'; did you mean 'email'?"),
        ("models = { a = 'b', 'gpt-4.1' = 1 }", "models.gpt-4.1: expected `str`, got `int`"),
        (
            "models.gpt-4.1 = 'b'",
            "models.gpt-4: expected `str`, got `table`; put a name with a dot",
        ),
        ("guard.packs = 'pii'", "guard.packs: expected `array`, got `str`"),
        ("guard = 1", "guard: expected `table`, got `int`"),
        (f"guard.rules = {RULE}", "got `table`; write [[guard.rules]], with two brackets"),
        ("force_nonstream = [1]", "force_nonstream[0]: expected `str`, got `int`"),
        ("max_concurrent_requests = 0", "max_concurrent_requests: expected `int` >= 1"),
        ("guard.max_buffer_runes = 1048577", "max_buffer_runes: expected `int` <= 1048576"),
        ("keys_sha256 = ['ibx_a']", "keys_sha256[0]: expected `str` matching"),
        (f"guard.rules = [{RULE}, {RULE}]", "two [[guard.rules]] tables are named 'a'"),
        ("guard.rules = [{ name = 'a', pattern = '(' }]", "the rule 'a' is refused"),
        ("guard = { holdback_runes = 2, quarantine = ['long'] }", "holdback_runes is 2, but"),
        ("guard = { holdback = 'fixed', max_buffer_runes = 64 }", "must be larger than the fixed"),
        ("guard.quarantine_file = 'no'", "guard.quarantine_file: "),
        ('guard.quarantine_file = "a\\u0000"', "guard.quarantine_file: "),
        ("guard.stages = [{ path = 'no_such:Stage' }]", "cannot load 'no_such:Stage'"),
        ("guard.stages = [{ path = 'builtins:list' }]", "has no method 'feed'"),
        ("upstream.api_key_env = 'NOT_SET'", "variable NOT_SET is missing or empty"),
        ("upstream.api_key_file = 'no'", "upstream: api_key_file: "),
        ("upstream.api_key_file = 'agents/bot.toml'", "must hold one line of plain ASCII"),
        ("upstream.api_key_credential = 'no'", "the systemd credential 'no' is missing"),
        ("upstream.api_key_env = 'A'\nupstream.api_key_file = 'b'", "set only one of"),
        ("upstream.ca_file = 'ibexd.toml'", "holds no PEM certificate"),
        ("upstream.ca_file = 'no'", "upstream.ca_file: "),
        ("upstream.ca_file = ''", "upstream.ca_file: "),
        ("upstream.proxy = 'socks5://a'", "upstream: proxy must be a URL such as"),
        ("[guard", "(at end of document)"),
        (r'guard.allow = ["\d"]', "put a pattern or a Windows path in 'single quotes'"),
        ("a = " + "[" * 2000, "nested too deeply"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_in_an_agent(tmp_path, text, message):
    said = refusal(write_config(tmp_path, {"bot": URL + text}))
    assert said.startswith(f"{tmp_path}/agents/bot.toml: ")
    assert message in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("server.worker = 2", "server: unknown key 'worker'; did you mean 'workers'?"),
        ("workers = 2", "it belongs under [server]"),
        ("guard.action = 'flag'", "unknown key 'guard'; it belongs in agents/NAME.toml"),
        ("server.listen = '8787'", "server: listen: '8787' is not HOST:PORT"),
        ("server.drain_seconds = nan", "server.drain_seconds: expected `float` > 0"),
        ("server.drain_seconds = '30s'", "server.drain_seconds: expected `float`, got `str`"),
        ("server.tls_cert_file = 'c'", "tls_cert_file and tls_key_file go together"),
        ("alerts.url_env = 'NOT_SET'", "alerts.url_env: the environment variable NOT_SET"),
    ],
)
def test_a_mistake_in_the_daemons_file(tmp_path, text, message):
    said = refusal(write_config(tmp_path, {"bot": URL}, text))
    assert said.startswith(f"{tmp_path}/ibexd.toml: ")
    assert message in said


@pytest.mark.parametrize(
    ("text", "name"),
    [('upstream.url =\xa0"x"', "NO-BREAK SPACE"), ("upstream.url = “x”", "DOUBLE QUOTATION MARK")],
)
def test_a_pasted_lookalike_is_named(tmp_path, text, name):
    assert refusal(write_config(tmp_path, {"bot": f"# é\n{text}"})).endswith(name)


def test_a_mistake_in_a_flag():
    assert refusal(None, server={"workers": 0}) == "--workers: workers: expected `int` >= 1"
    assert refusal(None, server={"workers": 2, "admin_listen": "1"}).startswith("--admin-listen: ")
    assert refusal(None, upstream="localhost").startswith("--upstream: upstream: url must be")


def test_mistakes_in_the_folder(tmp_path):
    assert "the folder does not exist" in refusal(tmp_path / "no")
    assert "there is no agents/NAME.toml" in refusal(tmp_path)
    write_config(tmp_path, {"bot": URL})
    assert "this is a file; give the folder" in refusal(tmp_path / "ibexd.toml")
    for name, message in [("my bot.toml", "an agent's name is"), ("bot.TOML", "the same agent")]:
        (tmp_path / "agents" / name).write_text(URL)
        assert message in refusal(tmp_path)
        (tmp_path / "agents" / name).unlink()
    (tmp_path / "ibexd.toml").unlink()
    (tmp_path / "ibexd.toml").symlink_to("gone")
    assert "ibexd.toml: No such file" in refusal(tmp_path)


def test_a_file_that_is_not_read_is_named(tmp_path, caplog):
    write_config(tmp_path, {"bot": URL, ".swap": ""})
    strays = [tmp_path / "agents/other.toml.txt", tmp_path / "other.toml"]
    for path in strays:
        path.touch()
    assert list(load_config(tmp_path).agents) == ["bot"]
    assert [message.split(" is not read")[0] for message in caplog.messages] == [*map(str, strays)]


def test_an_empty_quarantine_file_is_named(tmp_path, caplog):
    (tmp_path / "words").write_text("\n")
    load_config(write_config(tmp_path, {"bot": URL + "guard.quarantine_file = 'words'"}))
    assert caplog.messages == [f"{tmp_path}/words is empty, so it quarantines nothing"]


def test_flags_win_and_no_agent_means_the_built_in_ones(tmp_path):
    (tmp_path / "ibexd.toml").write_text("server = { workers = 2, drain_seconds = 1 }")
    config = load_config(tmp_path, server={"workers": 3})
    assert (config.server.workers, config.server.drain_seconds) == (3, 1)
    assert list(config.agents) == list(BUILT_IN_UPSTREAMS)

    write_config(tmp_path, {"default": URL + "guard.action = 'flag'"})
    [agent] = load_config(tmp_path, upstream="http://127.0.0.1:7").agents.values()
    assert (agent.settings.upstream.url, agent.policy.action) == ("http://127.0.0.1:7", "flag")


@pytest.fixture
def saved(tmp_path):
    """A configuration in which every kind of file is saved in one way."""

    def saved(encoding="utf-8", newline="\n"):
        files = {
            "ibexd.toml": "[server]\nworkers = 2\n",
            "agents/bot.toml": f"{URL}upstream.api_key_file = 'key'\n"
            "guard.quarantine_file = 'words'\n",
            "key": "a-provider-key\n",
            "words": "Über Falke\n\n  second one \n",
        }
        (tmp_path / "agents").mkdir()
        for name, text in files.items():
            (tmp_path / name).write_text(text, encoding, newline=newline)
        return tmp_path

    return saved


def assert_is_as_saved(config):
    agent = config.agents["bot"]
    assert (config.server.workers, agent.provider_key) == (2, "a-provider-key")
    texts = ["über falke", "second one", "a-provider-key", "something else"]
    assert [agent.policy.suspects(text) for text in texts] == [True, True, True, False]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_files_saved_on_windows(saved, encoding, newline):
    assert_is_as_saved(load_config(saved(encoding, newline)))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encodings_are_refused_and_not_misread(saved, encoding):
    assert "this is not UTF-8 text; save it as UTF-8" in refusal(saved(encoding))


def test_a_copy_for_another_process_needs_no_file(saved):
    folder = saved()
    message = pickle.dumps(load_config(folder))
    for name in ("key", "words"):
        (folder / name).unlink()
    assert_is_as_saved(pickle.loads(message))


def test_a_systemd_credential_is_read_and_never_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    (tmp_path / "openai").write_text("a-provider-key\n")
    config = load_config(
        write_config(tmp_path, {"bot": URL + "upstream.api_key_credential = 'openai'"})
    )
    assert config.agents["bot"].provider_key == "a-provider-key"
    assert "a-provider-key" not in repr(config)
