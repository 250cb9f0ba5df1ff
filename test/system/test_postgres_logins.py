"""The WAL connects wherever stock DuckLake does and nowhere else, and shows no password."""

import contextlib
import itertools
import subprocess

import duckdb
import pytest
from workloads import CREATE, before_and_after_a_flush, write

from harness import Lake, literal, rows, value, wait_until
from harness.network import LOOPBACK
from harness.postgres import Postgres

pytestmark = [pytest.mark.catalogs("postgres"), pytest.mark.one_thread]

CERTIFICATES = """
key="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
sign="openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial"
echo basicConstraints=CA:FALSE > bare.ext
echo subjectAltName=DNS:elsewhere.invalid > other.ext
$sign -in server.csr -out version1.crt
$sign -in server.csr -extfile bare.ext -out bare.crt
$sign -in server.csr -extfile other.ext -out other.crt
echo subjectAltName=IP:::1 > six.ext
$sign -in server.csr -extfile six.ext -out six.crt
openssl req -new -x509 -key server.key -subj /CN=localhost -out own.crt
openssl req -new $key -passout pass:k3y-phrase -subj /CN=lake_owner -keyout client.key -out client.csr
$sign -in client.csr -out client.crt
printf '[ca]\\ndefault_ca=d\\n[d]\\ndatabase=index\\ndefault_md=sha256\\ndefault_crl_days=9\\n' > ca.cnf; : > index
ca="openssl ca -config ca.cnf -cert ca.crt -keyfile ca.key"
$ca -revoke bare.crt; $ca -gencrl -out revoked.crl
chmod 600 client.key
"""

SCRAM = "host all all all scram-sha-256"
FULL = "sslmode=verify-full sslrootcert={0}/ca.crt"
CLIENT = "sslcert={0}/client.crt sslkey={0}/client.key"
# The server's certificate, its rule of access, the keywords, and whether they get in.
LOGINS = [
    ("server", SCRAM, "sslmode=require channel_binding=require", True),
    ("server", SCRAM, "sslmode=disable channel_binding=require", False),
    ("server", SCRAM, "require_auth=scram-sha-256 ssl_min_protocol_version=TLSv1.3", True),
    ("server", SCRAM, "require_auth=md5", False),
    ("server", SCRAM, "sslmode=verify-full", False),
    ("server", SCRAM, FULL + " sslcrl={0}/revoked.crl", True),
    ("server", SCRAM, "sslmode=prefer sslrootcert={0}/own.crt channel_binding=require", False),
    ("server", "hostnossl all all all scram-sha-256", "sslmode=prefer", True),
    ("server", "hostnossl all all all scram-sha-256", "sslmode=require", False),
    ("server", "hostssl all all all scram-sha-256", "sslmode=allow", True),
    ("server", "hostssl all all all cert", f"{FULL} {CLIENT} sslpassword=k3y-phrase", True),
    ("server", "hostssl all all all cert", FULL, False),
    ("version1", SCRAM, "", True),
    ("version1", SCRAM, FULL, True),
    ("own", SCRAM, "sslmode=verify-full sslrootcert={0}/own.crt", True),
    ("own", SCRAM, FULL, False),
    ("bare", SCRAM, FULL, True),
    ("bare", SCRAM, FULL + " sslcrl={0}/revoked.crl", False),
    ("other", SCRAM, "sslmode=verify-ca sslrootcert={0}/ca.crt", True),
    ("other", SCRAM, FULL, False),
    ("six", SCRAM, FULL + " host=::1", True),
]


def test_a_login_works_where_it_does_for_stock(tmp_path):
    with Postgres(fsync=False) as server, Lake("postgres", tmp_path, server) as lake:
        subprocess.run(["sh", "-ec", CERTIFICATES], cwd=server.folder, check=True, capture_output=True)
        db = lake.connect(home_directory=tmp_path)
        rows(db, "LOAD postgres")

        def gets_in(sql):
            try:
                rows(db, sql)
            except duckdb.Error as refusal:
                if "connection to server" not in str(refusal):
                    raise
                return False
            return True

        for (certificate, access), logins in itertools.groupby(LOGINS, lambda login: login[:2]):
            server.reconfigure(access, ssl_cert_file=server.folder / f"{certificate}.crt")
            for *_, keywords, expected in logins:
                dsn = server.dsn(lake.database, host="localhost", hostaddr=LOOPBACK, sslmode=None)
                dsn += " " + keywords.format(server.folder)
                stock = gets_in(f"ATTACH {literal(f'postgres:{dsn}')} AS stock; DETACH stock")
                ours = gets_in(f"FROM lakefront_namespaces({literal(f'postgres:{dsn}')})")
                assert (stock, ours) == (expected, expected), (certificate, access, keywords)

        server.reconfigure("hostssl all all all cert", ssl_cert_file=server.folder / "server.crt")
        keywords = f"{FULL} {CLIENT} sslpassword=k3y-phrase".format(server.folder)
        rows(db, lake.open_sql(catalog=f"postgres:{server.dsn(lake.database, password=None)} {keywords}"))
        assert "k3y-phrase" not in str(rows(db, "FROM duckdb_databases()") + rows(db, "FROM duckdb_secrets()"))
        rows(db, f"{CREATE}; CALL lakefront_close('lake')")
        server.reconfigure(SCRAM)


@pytest.mark.parametrize("place", ["password file", "service file"])
def test_a_rotated_password_is_taken_up(lake, postgres, tmp_path, place):
    role, file = f"role_{lake.database}", tmp_path / "login"
    postgres.sql(f"CREATE ROLE {role} LOGIN SUPERUSER")

    def rotate(password):
        postgres.sql(f"ALTER ROLE {role} PASSWORD '{password}'")
        file.write_text(f"*:*:*:*:{password}\n" if place == "password file" else f"[shop]\npassword={password}\n")
        file.chmod(0o600)
        postgres.sql(f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = '{role}'")

    rotate("first-pw")
    dsn = postgres.dsn(lake.database, user=role, password=None)
    keyword = f"passfile={file}" if place == "password file" else "service=shop"
    db = lake.spawn(catalog=f"postgres:{dsn} {keyword}", env={"PGSERVICEFILE": str(file)}, flusher=False)
    rows(db, CREATE)
    write(db, 0)
    rotate("second-pw")

    def recovers():
        with contextlib.suppress(duckdb.Error):
            return before_and_after_a_flush(db)

    assert wait_until(recovers, "a flush") == [0]
    write(db, 1)
    assert before_and_after_a_flush(db) == [0, 1]


@pytest.mark.parametrize("form", ["keywords", "url"])
def test_no_view_of_duckdb_shows_the_password(lake, postgres, form):
    url = f"postgresql://{postgres.user}:{postgres.password}@{LOOPBACK}:{postgres.port}/{lake.database}"
    db = lake.connect()
    rows(db, "SET VARIABLE catalog = ?", url if form == "url" else lake.catalog)
    rows(db, "CALL enable_logging(level = 'trace')")
    rows(db, "CALL lakefront_open('lake', catalog => getvariable('catalog'), data_path => ?)", lake.data_path)
    rows(db, f"RESET VARIABLE catalog; {CREATE}")
    write(db, 0)
    assert before_and_after_a_flush(db) == [0]
    for view in ("databases", "secrets", "settings", "variables", "views", "logs"):
        assert (
            value(db, f"SELECT count(*) FROM duckdb_{view}() v WHERE contains(v::VARCHAR, ?)", postgres.password) == 0
        )
    rows(db, "CALL lakefront_close('lake')")
    assert rows(db, "FROM duckdb_secrets()") == []


def test_the_unnamed_secret_still_completes_a_string_with_a_password(lake, postgres):
    db = lake.connect()
    rows(db, f"LOAD postgres; CREATE SECRET (TYPE postgres, DATABASE '{lake.database}')")
    partial = postgres.dsn().replace("dbname=postgres", "")
    rows(db, lake.open_sql(catalog=f"postgres:{partial}", wal=lake.catalog))
    rows(db, "CALL lakefront_close('lake')")
    assert lake.wal("SELECT count(*) FROM {wal}") == [(0,)]
