import hashlib
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from filecue.actions import outputs
from filecue.detect.settle import checksums
from filecue.model import text, values
from filecue.model.secrets import is_secret

DURATIONS = {"30": 30, 0.5: 0.5, "500ms": 0.5, "10m": 600, "1h30m": 5400, "400d": 400 * 86400, " 2 S ": 2}
SIZES = {"0": 0, 12: 12, "10KB": 10_000, "1.5 MiB": 1_572_864, "1kb": 1000}
DIGEST = hashlib.sha256(b"data").hexdigest()


def test_durations_and_sizes():
    assert {typed: values.duration(typed) for typed in DURATIONS} == DURATIONS
    assert {typed: values.size(typed) for typed in SIZES} == SIZES


@pytest.mark.parametrize("read", [values.duration, values.size])
@pytest.mark.parametrize("typed", ["", "-1", "nan", float("inf"), True, "1,5", "1e400", "10 parsecs", [1], "9" * 5000])
def test_nonsense_is_refused(read, typed):
    with pytest.raises(ValueError):
        read(typed)


def test_a_thousands_separator_is_not_misread_as_a_size():
    with pytest.raises(ValueError, match="separators"):
        values.size("1.000")


@given(st.binary(min_size=1).filter(lambda name: b"\0" not in name))
def test_a_shown_name_is_one_line_and_printf_restores_it(name):
    shown = text.show(os.fsdecode(name))
    assert shown.splitlines() == [shown] and "\x1b" not in shown
    assert subprocess.check_output(["bash", "-c", 'printf %b "$1"', "-", shown]) == name


@pytest.mark.parametrize(
    "content",
    [
        DIGEST,
        f"\ufeff{DIGEST.upper()}\r\n",
        f"{DIGEST}  a.csv\n",
        f"{DIGEST} *a.csv.part\r\n",
        f"SHA256 (a.csv) = {DIGEST}\n",
        f"{'0' * 64}  b.csv\n{DIGEST}  ./out/a.csv\n",
        f"{'0' * 64}  b.csv\n{DIGEST}  A.CSV\n",
        f"{'0' * 64}  A.CSV\n{DIGEST}  out/a.csv\n",
        f"{'0' * 64}  ./old/a.csv\n{DIGEST}  ./a.csv\n",
        f"SHA256 hash of file a.csv:\r\n{bytes.fromhex(DIGEST).hex(' ')}\r\nCertUtil: -hashfile command completed\r\n",
        f"SHA256 hash of b.csv:\r\n{'0' * 64}\r\nSHA256 hash of a.csv:\r\n{DIGEST}\r\n",
        f"\r\nAlgorithm  Hash  Path\r\n---------  ----  ----\r\nSHA256     {DIGEST.upper()}   C:\\out\\a.csv   \r\n",
        f"Hash      : {'0' * 64}\nPath : C:\\b.csv\n\nHash      : {DIGEST}\nPath      : C:\\a.csv\n",
        f'"Algorithm","Hash","Path"\r\n"SHA256","{DIGEST}","C:\\out\\a.csv"\r\n',
    ],
)
def test_checksum_files_as_tools_write_them(content):
    for encoding in ("utf-8", "utf-16"):
        data = content.removeprefix("\ufeff" * (encoding != "utf-8")).encode(encoding)
        assert checksums.expected(data, "a.csv") == ("sha256", bytes.fromhex(DIGEST))


@pytest.mark.needs("openssl")
@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha224", "sha256", "sha3-256", "sha3-512", "blake2b512"])
def test_the_algorithm_of_a_checksum_file(algorithm):
    written = subprocess.check_output(["openssl", "dgst", f"-{algorithm}", os.devnull])
    chosen, digest = checksums.expected(written, "a.csv")
    assert hashlib.new(chosen).digest() == digest


def test_a_list_of_checksums_matches_names_across_accents():
    listed = f"{'0' * 64}  b\n{DIGEST}  u\u0308\n".encode()
    assert (
        checksums.expected(listed, "\xfc") == checksums.expected(listed, "u\u0308") == ("sha256", bytes.fromhex(DIGEST))
    )


@pytest.mark.parametrize(
    "content", [b"", DIGEST[:-1].encode(), b"\xff\xfe\0", f"{DIGEST}  b\n".encode() * 2, b"SHA512  AB12...  C:"]
)
def test_a_useless_checksum_file_says_why(content):
    with pytest.raises(ValueError, match=r"no MD5|does not list|cut its digest short"):
        checksums.expected(content, "a.csv")


def test_step_output():
    written = '\ufeffa=1=2\r\n\n{"b": "x\\ny", "c": 3}\n'.encode()
    assert outputs.parse(written) == {"a": "1=2", "b": "x\ny", "c": "3"}
    for wrong in (b"hunter2", b'{"a": {}}', b"a b=1", b'{"a":' * 100_000, b"a=" + b"x" * (1 << 20)):
        with pytest.raises(ValueError, match="FILECUE_OUTPUT") as error:
            outputs.parse(wrong)
        assert "hunter2" not in str(error.value)


def test_what_is_a_secret():
    secrets = ["db_pwd", "passphrase", "DB_PASS", "dbPassword", "api-key", "TOKEN", "secret_profile", "Authorization"]
    others = ["password_file", "token_path", "bypass", "compass", "passenger", "region"]
    assert [name for name in secrets + others if is_secret(name, "x")] == secrets
    assert is_secret("url", "postgres://me:hunter2@db/x") and not is_secret("url", "https://example.org:8443/a")
    logins = ["scott/hunter2@db", "jdbc:oracle:thin:scott/hunter2@h:1521:x", "sqlplus scott/hunter2", "Bearer hunter2"]
    assert all(is_secret("a", login) for login in logins) and not is_secret("a", "/data/in/a@b")
    assert all(is_secret(*pair) for pair in [("password", "1234"), ("account_pw", "1234"), ("db_pwd", "/x9")])
    numeric = ["settlement_password", "n8n_password", "discount_api_token", "secret_number", "password_for_zip_file"]
    assert all(is_secret(name, "4829") for name in numeric)
    assert not any(is_secret(*pair) for pair in [("PASS_COUNT", "10"), ("MAX_TOKENS", "4000"), ("pwd", "/data/work")])
