"""An imported script does what it did, or the import says why not."""

import pytest
from live_folder import converted, fails, job, params, run_in_sh

from filecue.importers.draft import Draft
from filecue.importers.jobscheduler import passwords, windows


def imported_script(site, script):
    job(site, "task", script)
    tables, notes = converted(site)
    return tables["chains"]["task"]["steps"][0]["shell"], notes


def output_of(site, script, **env):
    done = run_in_sh(site, script, **env)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("script", "named"),
    [
        (r"\\files\tools\push.exe out", r"\\files"),
        (r'"C:\Program Files\Load\load.exe" /q', "C:"),
        ("d:/tools/load -x", "d:/"),
        (r"java -jar c:\apps\load.jar", r"c:\apps"),
        (r'java -jar "c:\apps\load.jar"', r"c:\apps"),
        (r"bin\load -x", r"bin\load"),
        (r"python jobs\load.py", r"jobs\load.py"),
        (r"scp out\a.csv h:/in/", r"out\a.csv"),
        ("nightly.cmd", "nightly.cmd"),
        ("bin/load.bat", "load.bat"),
        ("echo start\nREM it's late\ncall load", "REM"),
        ("echo it's starting\ncopy a b\necho it's done", "copy"),
        ("set TARGET=north", "set TARGET="),
        ("echo %COMPUTERNAME%", "%COMPUTERNAME%"),
        ("mkdir out\\today\necho %username% > out\\today\\who", r"out\today"),
        ("scp %SCHEDULER_PARAM_DIR%/a.csv host:/in", "%SCHEDULER_PARAM_DIR%"),
        ("python load.py %file%", "%file%"),
        ("curl -O http://localhost/%DATE%.csv", "%DATE%"),
        ("cd /d %~dp0", "cd /d"),
        ("rmdir /s /q %WorkDir%", "rmdir /s"),
        (r"sqlplus /nolog @C:\sql\a.sql", r"C:\sql"),
        ('if "%1"=="" exit 1', "%1"),
        ("start load.exe", "start"),
        (r"cd scripts\load", r"scripts\load"),
        ("ping -n 5 localhost", "ping -n 5"),
        ("if not exist out mkdir out", "if not exist"),
        ("echo a >NUL", ">nul"),
        ("exit /b 1", "exit /b"),
        ('powershell -Command "$x = 1"', "powershell"),
        ("goto end\nexit\n:end", "goto"),
        (r"load --password=hunter\two", "a command with a password"),
    ],
)
def test_a_windows_script_fails_and_the_note_says_what_gave_it_away(site, script, named):
    job(site, "task", script)
    tables, notes = converted(site)
    assert named in notes.partition("for Windows, as it has")[2] and fails(tables, "task") and "hunter" not in notes


@pytest.mark.parametrize(
    "script",
    [
        "date +%Y%m%d_%H%M; date +%d%b%Y",
        r'printf "a:\n%s%s\n" a b',
        r'printf "Plan B:\nfoo"',
        "psql -c \"select 1 where a like '%FOO%' or b like 'x%TEMP%'\"",
        "sqlplus <<E\nrem note\nset a=1\n@load.sql\nE",
        "sqlplus <<!\n@load.sql\n!",
        "ftp -n <<-'END-FTP'\n\tdel a\n\tEND-FTP",
        'mysql -e "\ncall load();\n"',
        "# was c:\\load.exe\nset -e\ncd /d\nload",
        r"smbclient '\\files\share' -c ls",
        'sed -i "s/%DATE%/today/" f',
        "scp f h:/in/; sudo rclone copy x s:/bucket; docker run -v d:/data image",
        r'ssh win "C:\jobs\load.bat"',
        'mono load.exe; "/opt/model/wrf.exe"',
        "wget http://localhost/Caf%C3%A9_DATA%20x.csv",
        "load \\\n  copy a",
        "#!/usr/bin/perl\n@list = (1);\nexit;\n@more = (2);",
        "if false; then\n  old\nfi",
        "if true; then\n  exit 1\nfi\n: nothing",
        "cat > x.bat <<E\n@echo off\nexit 0\n:ERR\nexit 1\nE\necho uploaded",
        'echo "\nexit\n:ERR\n" > x.bat\necho uploaded',
        "if true; then\n: <<COMMENT\ncopy the files\nCOMMENT\nfi",
        ":<<BATCH\n@echo off\nload.exe\nexit /b\nBATCH\nload",
        ":;if false; then\n@echo off\n:;fi\nload",
        "PASS_COUNT=10 MAX_TOKENS=4000 pwd=/data/work; ssh -o PasswordAuthentication=no h",
        'PASSWORD=$1 TOKEN="Bearer ${T}" PW="$(cat pw)" SECRET=${1#*=} TOKEN=$HOME/t; wget "ftp://$U:$P@h/a"',
        'case $1 in --password=*) grep "password=" f | sed "s/password=.*/password=$2/";; esac',
        "find /var/backups/mysql -mtime +7 -print -delete; ssh mysql01 -p2222; sh -c 'curl -u bob:$pw h'",
        "docker pull a/b@sha256:0; cp in/a@b.txt .; sqlplus -s / @a.sql; mysql -P3306 -p db",
    ],
)
def test_a_unix_script_stays_as_it_is(site, script):
    shell, notes = imported_script(site, script)
    assert script + "\n" in shell and notes == ""


@pytest.mark.parametrize(
    ("kept", "cut"),
    [
        (":;if false; then :\ngoto WIN\nfi\necho unix\nexit\n", "\n:WIN\nload.exe %SCHEDULER_TCP_PORT%"),
        (":; echo unix; exit $?\n", "@ECHO OFF\nload.exe"),
        (":; echo unix; exit\n", "call load.bat"),
        ("goto WIN 2>/dev/null\necho unix\nexit # the end\n", ":WIN\necho it's %OS%"),
    ],
)
def test_the_unix_part_of_a_script_for_both(site, kept, cut):
    shell, notes = imported_script(site, kept + cut)
    assert shell == kept and output_of(site, shell) == "unix\n" and "was left out" in notes and "\n" not in notes


@pytest.mark.parametrize(
    "before",
    ["false && exit", "false &&\nexit", "f() {\nexit\n}", "(\nexit\n)", "case a in b)\nexit\nesac", "x=$(\nexit\n)"],
)
def test_nothing_is_cut_behind_an_exit_that_may_not_end_the_script(site, before):
    shell, notes = imported_script(site, script := f"{before}\nload.exe 2>/dev/null\necho unix")
    assert shell == script + "\n" and "has load.exe, which looks meant for Windows" in notes


def test_quoted_lines_keep_their_indentation(site):
    assert output_of(site, imported_script(site, 'echo "a\n  b"')[0]) == "a\n  b\n"


@pytest.mark.parametrize(
    "script",
    [
        "export DB_PASSWORD=hunter2&&echo loaded $DB_PASSWORD",
        "echo pwd=hunter2|tr a-z A-Z",
        "echo token=hunter2>out; cat out",
        "echo -o user=bob,password=hunter2,vers=3 -o password=hunter2,ro",
        "x=$(PGPASSWORD=hunter2 printenv PGPASSWORD); echo $x",
        'echo "`PGPASSWORD=hunter2 printenv PGPASSWORD`" "$(case a in a) echo pw=hunter2;; esac)"',
        "(PGPASSWORD='hunter2' printenv PGPASSWORD)",
        'cd .&&PGPASSWORD=hun"ter2" printenv PGPASSWORD',
        "echo -Ddb.password=hunter2 --password hunter2",
        "# don't edit\nexport PGPASSWORD=hunter2; echo $PGPASSWORD",
        "cat <<E\nit's\nE\necho $((1 << 2)) password=hunter2",
        "echo ftp://bob:hunter2@h/a \"ftp://bob:hunter2@h/a\" 'ftp://bob:hunter2@h/a'",
        "echo sqlplus -s scott/hunter2; echo scott/hunter2@orcl jdbc:oracle:thin:scott/hunter2@db.example.org",
        "echo ${x:-$y #z}; PASSWORD=hunter2; echo $PASSWORD",
        "echo mysql -uroot -phunter2 db; echo curl -u bob:hunter2 'Authorization: Bearer hunter2'",
    ],
)
def test_a_script_does_the_same_with_its_password_supplied(site, script):
    shell, notes = imported_script(site, script)
    supplied = {word: "hunter2" for word in notes.split() if word.startswith("IMPORTED_")}
    assert "ter2" not in shell + notes and output_of(site, shell, **supplied) == output_of(site, script)


@pytest.mark.parametrize(
    "script",
    [
        "PASSWORD=hunter2$1x",
        "PASSWORD=${1:-hunter2}",
        'load "${PASSWORD:-hunter2}"',
        "load password=hunter2,user=bob",
        'sh -c "PGPASSWORD=hunter2 psql"',
        "echo 'ftp://bob:'hunter2'@h'",
        "sh -c 'mysql -phunter2 db'",
        "cat > cnf <<'E'\npassword=hunter2\nE",
        "sqlplus /nolog <<E\nconnect scott/hunter2@db.example.org\nE",
        "#!/usr/bin/env python3\nconnect(password='hunter2')",
    ],
)
def test_a_password_that_cannot_be_replaced_fails_the_step(site, script):
    shell, notes = imported_script(site, script)
    assert "hunter2" not in shell + notes and "has a password in it, on line" in shell


@pytest.mark.parametrize("script", ["curl -u 'bob:$hunter2'", 'mysql -p"\\$hunter2"', 'sshpass -p "(hunter2" true'])
def test_a_password_that_only_begins_like_a_variable_stays_out(site, script):
    assert "hunter2" not in "".join(imported_script(site, script))


@pytest.mark.parametrize("comment", ["#PASSWORD=hunter2", '# PASSWORD="a hunter2"', "true # ftp://bob:hunter2@h"])
def test_a_password_in_a_comment_goes_and_needs_no_variable(site, comment):
    shell, notes = imported_script(site, f"{comment}\necho ran")
    assert "hunter2" not in shell and "in a comment" in notes and output_of(site, shell) == "ran\n"


def test_a_connection_string_is_withheld_as_a_whole(site):
    shell, _ = imported_script(site, 'DSN="UID=a;PWD=hunter2"; echo "$DSN"')
    assert "hunter2" not in shell and output_of(site, shell, IMPORTED_DSN="given") == "given\n"


def test_logins_in_parameters_and_in_what_a_note_quotes_stay_out(site):
    job(site, "a", inside=params(db="jdbc:oracle:thin:scott/hunter2@h:1521:x", start="sqlplus scott/hunter2@db"))
    job(site, "b", inside='<params><include file="http://bob:hunter2@h/a.xml?password=hunter2"/></params>')
    job(site, "c", attributes='process_class="http://bob:hunter2@h"')
    tables, notes = converted(site)
    assert "hunter2" not in f"{tables}{notes}" and "http://bob:***@h/a.xml" in notes and not fails(tables, "a")


def test_a_variable_with_a_default_need_not_be_set(site):
    script = "echo ${SCHEDULER_LOG_DIR:-/tmp} ${SCHEDULER_HOME:=/opt} $SCHEDULER_HOME # not $SCHEDULER_TCP_PORT"
    shell, notes = imported_script(site, script)
    assert output_of(site, shell) == "/tmp /opt /opt\n" and "$SCHEDULER_LOG_DIR has the script's default" in notes
    assert "uses $SCHEDULER_X" in imported_script(site, "echo ${SCHEDULER_X:-a} ${SCHEDULER_X}")[0]


@pytest.mark.parametrize("piece", ["-a=b", "<<a ", "$(", "a"])
def test_a_long_script_of_one_piece_passes_unchanged(piece):
    script = piece * (40_000 // len(piece)) + "\n"
    assert windows.sign_in(script) is None and passwords.withhold(script, "job", Draft()) == (script, [])
