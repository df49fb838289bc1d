import json

from tests.support.apis import DONE, chunk


def test_nesting_within_the_limit_is_read(launch, upstream):
    deep = json.loads('{"a":' * 500 + '"x"' + "}" * 500)
    stream = [chunk({"extra": deep}), chunk({}, finish="stop"), DONE]
    upstream.streams(stream)
    assert launch().ready().post().content == b"".join(stream)
