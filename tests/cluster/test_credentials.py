import pytest

from pilot_dask.credentials import redacted


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s3://KEY:se/cr+et@bucket/a.zarr", "s3://bucket/a.zarr"),
        ("https://me:p@ss@host:8/a.h5ad?X-Amz-Signature=abc&b=c", "https://host:8/a.h5ad"),
        ("url='https://token@host/a?sig=1') failed", "url='https://host/a') failed"),
        ('{"a": "https://host/a?sig=1", "b": "me@x"}', '{"a": "https://host/a", "b": "me@x"}'),
        ("/home/https:/me:word@host/a.csv", "/home/https:/host/a.csv"),
    ],
)
def test_secrets_are_removed(text, expected):
    assert redacted(text) == expected


@pytest.mark.parametrize("text", ["http://host:80/me@lab/a.zarr", "s3://bucket/me@lab", "/data/a?b@c", "Why? me@lab"])
def test_other_text_is_kept(text):
    assert redacted(text) == text


def test_keys_in_an_s3_address_are_refused_unseen(job, cli, tmp_path):
    status, output, error = cli(*job.command(tmp_path, "s3://KEY:hid/den@bucket/a.zarr"))
    assert status == 2 and "AWS_SECRET_ACCESS_KEY" in error and "hid" not in output + error
