"""TLS on the proxy's listener."""

import ssl

from ibexd.config.files import blaming, read_text
from ibexd.config.load import Config
from ibexd.errors import ConfigError


def listener_context(config: Config) -> ssl.SSLContext | None:
    server = config.server
    if server.tls_cert_file is None or server.tls_key_file is None:
        return None
    chain, key = config.folder / server.tls_cert_file, config.folder / server.tls_key_file
    # OpenSSL's own errors do not say which of the two files is at fault.
    for setting, path, kind in (("cert", chain, "certificate"), ("key", key, "private key")):
        with blaming(f"server.tls_{setting}_file"):
            if f"{kind.upper()}-----" not in read_text(path):
                raise ConfigError(f"{path} holds no PEM {kind}")

    def refuse_to_prompt() -> str:
        raise ConfigError(f"server.tls_key_file: {key} has a passphrase; 'openssl pkey' removes it")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(chain, key, refuse_to_prompt)
    except OSError as error:
        reason = (getattr(error, "reason", None) or "a file is damaged").lower().replace("_", " ")
        raise ConfigError(f"server: cannot use {chain} with the key {key}: {reason}") from None
    return context
