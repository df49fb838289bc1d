"""The other gateways: pinned versions, one worker, output redaction on, telemetry off."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from bench.gateways import CLIENT_KEY, Gateway, Launch, Site
from bench.wire import MODEL

UPSTREAM_KEY = "sk-mock"
KEY_BLOCK_START = r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?"
KEY_BLOCK_END = r"-----END [A-Z ]*PRIVATE KEY-----"


def _run(folder: Path, *command: object) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(list(map(str, command)), cwd=folder, stdout=sys.stderr, check=True)


class _PythonPeer(Gateway):
    requirements: tuple[str, ...]
    slow = True

    def program(self, folder: Path) -> Path:
        return folder / "venv/bin" / self.name

    def install(self, folder: Path) -> None:
        if not self.program(folder).exists():
            _run(folder, sys.executable, "-m", "venv", "venv")
            _run(folder, folder / "venv/bin/pip", "install", "--quiet", *self.requirements)


class ShieldProxy(_PythonPeer):
    """It masks requests too, and cannot be told not to."""

    name = "llm-shield-proxy"
    requirements = ("llm-shield-proxy==1.7.0", "httptools", "uvloop")

    def launch(self, site: Site) -> Launch:
        turned_off = (
            *("TELEMETRY_ENABLED", "ANONYMOUS_USAGE_TRACKING", "ENABLE_EXT_PROC"),
            *("ENABLE_AGENT_BREAKER", "ENABLE_RETRY_FAILOVER", "ENABLE_FINOPS_METERING"),
        )
        environment = dict.fromkeys(turned_off, "false") | {
            "UPSTREAM_BASE_URL": site.upstream_url,
            "UPSTREAM_API_KEY": UPSTREAM_KEY,
            "VALID_VIRTUAL_KEYS": CLIENT_KEY,
            "ENABLE_RESPONSE_PII_REDACTION": "true",
            "RESPONSE_PII_SCAN_WINDOW": "64",
            "LOG_LEVEL": "ERROR",
        }
        options = f"--host 127.0.0.1 --port {site.port} --workers 1 --log-level error"
        return Launch([self.program(site.installed), *options.split()], environment)


class LiteLLM(_PythonPeer):
    """It has no rule for key blocks. By default ours also matches one that is still open."""

    name = "litellm"
    requirements = ("litellm[proxy]==1.108.22", "httptools")

    def __init__(self, *, open_key_blocks: bool = True) -> None:
        ending = rf"(?:{KEY_BLOCK_END}|\Z)" if open_key_blocks else KEY_BLOCK_END
        self._key_block = KEY_BLOCK_START + ending

    def launch(self, site: Site) -> Launch:
        logging = {
            "version": 1,
            "disable_existing_loggers": False,
            "loggers": {f"uvicorn{part}": {"level": "ERROR"} for part in ("", ".error", ".access")},
        }
        (site.home / "log.json").write_text(json.dumps(logging))
        (site.home / "config.yaml").write_text(json.dumps(self._config(site.upstream_url)))
        # These keep it from calling out: for telemetry, price lists, tokenizers and credentials.
        turned_on = (
            *("LITELLM_TELEMETRY_DISABLED", "LITELLM_LOCAL_POLICY_TEMPLATES"),
            "AWS_EC2_METADATA_DISABLED",
        )
        local = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "AUTOROUTER_PRESETS")
        environment = {
            **dict.fromkeys(turned_on, "true"),
            **{f"LITELLM_LOCAL_{name}": "True" for name in local},
            "HF_HUB_OFFLINE": "1",
            "LITELLM_MODE": "PRODUCTION",
            "LITELLM_LOG": "ERROR",
            "DISABLE_ADMIN_UI": "True",
            "NO_DOCS": "True",
        }
        command = [
            *(self.program(site.installed), "--config", "config.yaml", "--log_config", "log.json"),
            *("--host", "127.0.0.1", "--port", site.port, "--num_workers", 1),
        ]
        return Launch(command, environment)

    def _config(self, upstream_url: str) -> dict:
        patterns = [
            {"pattern_type": "prebuilt", "pattern_name": name}
            for name in ("email", "aws_access_key", "us_ssn")
        ] + [{"pattern_type": "regex", "name": "pem", "pattern": self._key_block}]
        guardrail = {
            "guardrail": "litellm_content_filter",
            "mode": "post_call",
            "default_on": True,
            "patterns": [pattern | {"action": "MASK"} for pattern in patterns],
        }
        model = {
            "model": f"openai/{MODEL}",
            "api_base": f"{upstream_url}/v1",
            "api_key": UPSTREAM_KEY,
        }
        return {
            "model_list": [{"model_name": MODEL, "litellm_params": model}],
            "litellm_settings": {
                "num_retries": 0,
                "request_timeout": 600,
                "disable_hf_tokenizer_download": True,
            },
            "router_settings": {"num_retries": 0, "disable_cooldowns": True},
            "general_settings": {
                "master_key": CLIENT_KEY,
                "disable_spend_logs": True,
                "disable_error_logs": True,
            },
            "guardrails": [{"guardrail_name": "redact", "litellm_params": guardrail}],
        }


class Portkey(Gateway):
    name = "portkey"
    redacts_streams = False

    SERVER = "node_modules/@portkey-ai/gateway/build/start-server.js"
    # With a newer @hono/node-server, Portkey answers every stream with 500.
    PACKAGES = ("@portkey-ai/gateway@1.15.2", "@hono/node-server@1.13.5", "@hono/node-ws@1.2.0")
    PATTERNS = (
        r"[A-Za-z0-9._%+-]+@[A-Za-z0-9.-]+\.[A-Za-z]{2,}",
        r"AKIA[0-9A-Z]{16}",
        r"\b\d{3}-\d{2}-\d{4}\b",
        KEY_BLOCK_START + KEY_BLOCK_END,
    )
    # It has no option for the address, and would listen on every interface.
    LOOPBACK_ONLY = """
        const { prototype } = require("net").Server;
        const listenAnywhere = prototype.listen;
        prototype.listen = function (port, ...others) {
          const callbacks = others.filter((other) => other instanceof Function);
          return listenAnywhere.call(this, { port, host: "127.0.0.1" }, ...callbacks);
        };
    """

    def install(self, folder: Path) -> None:
        if not (folder / self.SERVER).exists():
            options = ("--prefix", ".", "--ignore-scripts", "--save-exact")
            _run(folder, "npm", "install", *options, *self.PACKAGES)

    def launch(self, site: Site) -> Launch:
        preload = site.home / "loopback.cjs"
        preload.write_text(self.LOOPBACK_ONLY)
        replace = {"rule": f"/{'|'.join(self.PATTERNS)}/g", "redactText": "[REDACTED]"}
        config = {
            "provider": "openai",
            "api_key": UPSTREAM_KEY,
            "custom_host": f"{site.upstream_url}/v1",
            "output_guardrails": [{"default.regexReplace": replace, "deny": False, "async": False}],
        }
        command = [
            *(shutil.which("node") or "node", "--require", preload, site.installed / self.SERVER),
            *(f"--port={site.port}", "--headless"),
        ]
        environment = {"NODE_ENV": "production", "TRUSTED_CUSTOM_HOSTS": "127.0.0.1"}
        return Launch(command, environment, headers={"x-portkey-config": json.dumps(config)})


class Nginx(Gateway):
    """The floor: it relays and inspects nothing. Debian's package is unpacked, not installed."""

    name = "nginx"
    redacts_bodies = redacts_streams = False

    PROGRAM = "root/usr/sbin/nginx"
    CONFIG = """
        daemon off;
        pid nginx.pid;
        error_log stderr error;
        worker_processes 1;
        events { worker_connections 8192; }
        http {
          access_log off;
          keepalive_requests 1000000;
          client_max_body_size 32m;
          client_body_buffer_size 1m;
          client_body_temp_path tmp;
          proxy_temp_path tmp;
          fastcgi_temp_path tmp;
          uwsgi_temp_path tmp;
          scgi_temp_path tmp;
          upstream mock { server %(upstream)s; keepalive 512; keepalive_requests 1000000; }
          server {
            listen 127.0.0.1:%(port)d backlog=4096;
            location / {
              proxy_pass http://mock;
              proxy_http_version 1.1;
              proxy_set_header Connection "";
              proxy_buffering off;
              proxy_read_timeout 600s;
            }
          }
        }
    """

    def install(self, folder: Path) -> None:
        if not (folder / self.PROGRAM).exists():
            _run(folder, "apt-get", "download", "nginx")
            _run(folder, "dpkg", "--extract", max(folder.glob("nginx_*.deb")), "root")

    def launch(self, site: Site) -> Launch:
        upstream = site.upstream_url.removeprefix("http://")
        config = site.home / "nginx.conf"
        config.write_text(self.CONFIG % {"upstream": upstream, "port": site.port})
        return Launch(
            [site.installed / self.PROGRAM, "-e", "stderr", "-p", site.home, "-c", config]
        )


def peers() -> list[Gateway]:
    return [ShieldProxy(), LiteLLM(), Portkey(), Nginx()]
