"""Tell the files that hold credentials or a local database, by name and by content."""

import re
from pathlib import Path

HEAD_BYTES = 2**16  # a file of credentials is small, and a database says what it is at once
NAME = re.compile(
    r"(.*/)?("
    r".*\.(env|key|pem|p8|p12|pfx|jks|keystore|keytab|kdbx|ppk|tfvars|tfstate|tfstate\.backup)"
    r"|.*\.(db|sqlite3?|duckdb)(-journal|-shm|-wal|\.wal)?|.*\.(dump|rdb)"
    r"|\.env[.-](?!example$)[^/]*|env\.(local|prod|production|staging)"
    r"|\.envrc|[._]netrc|\.(npmrc|pypirc|pgpass|git-credentials|my\.cnf|s3cfg|boto)"
    r"|[^/]*htpasswd|.*kubeconfig|id_(rsa|dsa|ecdsa|ed25519)|pip\.(conf|ini)|token\.(json|pickle)"
    r"|(credentials?|\.?secrets?|secret[_-]key)(\.(json|toml|ya?ml|ini|cfg|txt|csv))?"
    r"|(client[_-]secret|service[^/]*account|[^/]*credentials)[^/]*\.json"
    r"|\.(aws|azure|docker|gnupg|kube|secrets[^/]*|ssh)(/.*)?|secrets/.*(?<!\.py)"
    r")",
    re.IGNORECASE,
)
DATABASE = re.compile(rb"SQLite format 3\0|PGDMP|.{8}DUCK|REDIS\d{4}", re.DOTALL)
KEY = re.compile(r"PRIVATE KEY( BLOCK)?-----(\\n|\s)+([\w+/]{40}|Proc-Type)|\bAKIA[A-Z\d]{16}\b")
LOGIN_IN_URL = re.compile(r"://[^\s/:@'\"]*:[^\s/@$%{<][^\s/@]*@")
# With a value that is one word, and no reference to a variable.
SETTING = re.compile(
    r"(password|passwd|secret|(secret|api|access|private)[_-]?key|(?<![a-z])token)"
    r"['\"]?[ \t]*[:=][ \t]*(?P<quote>['\"]?)(?!false|null|none|true)\w[^\s'\"]{3,}"
    r"(?P=quote)[ \t]*([,}#\r\n]|$)",
    re.IGNORECASE,
)
SETTINGS_FILES = {"", ".cfg", ".cnf", ".conf", ".ini", ".json", ".properties", ".sh", ".toml"}
SETTINGS_FILES |= {".txt", ".in", ".yaml", ".yml"}
# Labels and examples, where "password" is only a word.
PROSE = re.compile(r"i18n|lang/|locale|translation|openapi|swagger|tokenizer|vocab", re.IGNORECASE)
LOCAL_MODULE = re.compile(r"(credentials|secrets?|local_settings|settings_local)\.py")


def has_sensitive_name(folder: Path, path: Path) -> bool:
    if path.parts[:1] == ("instance",) and not (folder / "instance/__init__.py").exists():
        return True  # Flask's folder for what is not committed
    return bool(NAME.fullmatch(path.as_posix()))


def is_sensitive(folder: Path, file: Path) -> bool:
    if has_sensitive_name(folder, file):
        return True
    with (folder / file).open("rb") as stream:
        head = stream.read(HEAD_BYTES)
    text = head.decode(errors="replace")
    if file.suffix == ".py":  # the app cannot start without its other modules
        return bool(LOCAL_MODULE.fullmatch(file.name)) and has_secret_in_code(text)
    if DATABASE.match(head) or KEY.search(text):
        return True
    if file.suffix.lower() not in SETTINGS_FILES or PROSE.search(file.as_posix()):
        return False
    text = re.sub(r"(?m)^sqlalchemy\.url = driver://.*", "", text)  # a new project's placeholder
    return bool(LOGIN_IN_URL.search(text) or SETTING.search(text))


def has_secret_in_code(text: str) -> bool:
    is_assigned = any(setting["quote"] for setting in SETTING.finditer(text))
    return is_assigned or bool(KEY.search(text) or LOGIN_IN_URL.search(text))
