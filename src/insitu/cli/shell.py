"""The interactive shell: several lines a statement, history, and completion."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from insitu.algorithms.registry import ALGORITHMS
from insitu.cli.sql import show
from insitu.cli.terminal import note, progress_bar
from insitu.database import Database
from insitu.errors import InsituError, ParameterError, listing
from insitu.language.catalogue import Catalogue
from insitu.language.run import run
from insitu.language.script import is_complete, statements
from insitu.sql import build as b
from insitu.version import __version__

HELP = """\
End a statement with ; and press Enter. Tab completes, Up and Ctrl-R recall, Ctrl-C cancels, Ctrl-D leaves.

  .tables          List the tables.
  .columns TABLE   List a table's columns.
  .help  .quit

  SELECT a, b, c, count(*), Entro(*), Gain(*) [INTO t] FROM s MATE BY a, b WITH c [DEPTH n] GROUP BY a, b, c;
  DESCRIBE CLASSIFICATION RULES [INTO rules] FROM nodes USING metrics [DO SELECT ... MATE BY ...];
  DESCRIBE CLASSIFICATION RULES DO SELECT ... MATE BY ... GROUP BY ...;
  CREATE [OR REPLACE] MODEL m USING linear (target = 'y') AS SELECT ...;
  SELECT * FROM PREDICT(m, t);   SELECT * FROM EVALUATE(m, t);
  DESCRIBE MODEL m;   SHOW MODELS;   DROP MODEL m;   EXPLAIN SELECT ... MATE BY ...;"""
_KEYWORDS = (
    "SELECT,FROM,WHERE,GROUP BY,HAVING,ORDER BY,LIMIT,JOIN,USING,WITH,INTO,DISTINCT,CREATE,REPLACE,TABLE,DROP,"
    "INSERT,EXPLAIN,MATE BY,DEPTH,COUNT(*),ENTRO(*),GAIN(*),DESCRIBE,CLASSIFICATION RULES,MODEL,SHOW MODELS,"
    "PREDICT,EVALUATE"
)
KEYWORDS = _KEYWORDS.split(",")
COMMANDS = (".tables", ".columns", ".help", ".quit")

_QUITS = (".quit", ".exit", ".q", "\\q", "quit", "exit")
_SECRET = re.compile(r"(?i)\b(password|secret)\b|://[^/\s]*:[^/\s]*@")


class _PrivateHistory(FileHistory):
    """A statement that may hold a password is not written down."""

    def store_string(self, string: str) -> None:
        if not _SECRET.search(string):
            with suppress(OSError):
                super().store_string(string)


def _history() -> History:
    path = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "insitu", "history")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
    except OSError:
        return InMemoryHistory()
    return _PrivateHistory(path)


class Names(Completer):
    """Keywords, tables, models and algorithms, and the columns of the tables that the statement names."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        before = document.text_before_cursor
        word = re.split(r'[^\w"`]', before)[-1]
        if re.fullmatch(r"\s*\.\w*", before):
            word, candidates = before.strip(), list(COMMANDS)
        else:
            candidates = self._candidates(document.text, before[: len(before) - len(word)], word.islower())
        typed = word.lstrip('"`').lower()
        for candidate in dict.fromkeys(candidates):
            if candidate.lstrip('"`').lower().startswith(typed):
                yield Completion(candidate, -len(word))

    def _candidates(self, text: str, earlier: str, in_lower_case: bool) -> list[str]:
        if re.search(r"(?i)\bmodel\b[^()]*\busing\s+$", earlier):
            return [name.replace("-", "_") for name in ALGORITHMS]
        names: list[str] = []
        with suppress(InsituError):
            if re.search(r"(?i)\b(model\s+|(predict|evaluate)\s*\(\s*)$", earlier):
                return list(map(self._spelled, Catalogue(self.database.engine).names()))
            tables = self.database.tables()
            if re.search(r"(?i)(\b(from|join|table)|\.columns)\s+$", earlier):
                names = tables
            else:
                named = [t for t in tables if re.search(rf"(?i)(?<!\w){re.escape(t)}(?!\w)", text)]
                for table in named or (tables if len(tables) == 1 else ()):
                    names += map(self._spelled, self.database.table(table).columns)
                names += tables
        return names + [keyword.lower() if in_lower_case else keyword for keyword in KEYWORDS]

    def _spelled(self, name: str) -> str:
        is_bare = re.fullmatch(r"[a-z_][a-z0-9_]*", name) and name.upper() not in (
            *KEYWORDS,
            "ORDER",
            "GROUP",
        )
        return name if is_bare else self.database.engine.render(b.identifier(name))


class Shell:
    def __init__(self, database: Database, keeping: str | None) -> None:
        """`keeping` says how to keep what is made, where the source is a file."""
        self.database, self.keeping = database, keeping

    def loop(self) -> None:
        keys = KeyBindings()
        keys.add("enter")(self._on_enter)
        session: PromptSession[str] = PromptSession(
            "insitu> ",
            multiline=True,
            prompt_continuation="   ...> ",
            history=_history(),
            completer=Names(self.database),
            complete_while_typing=False,
            key_bindings=keys,
        )
        note(f"insitu {__version__} on {self.database.engine.dialect.name}. Type .help for help.")
        note(f"Tables: {listing(self.database.tables(), 8) or 'none yet'}.")
        if self.keeping:
            note(f"New tables and models vanish when you leave. {self.keeping}")
        while True:
            try:
                text = session.prompt()
                if _is_quit(text):
                    return
                self._run(text)
            except EOFError:
                return
            except KeyboardInterrupt:
                note("Cancelled.")
            except InsituError as error:
                for line in f"Error: {error}".split("\n"):
                    note(line)

    def _on_enter(self, event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        text = buffer.text
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
        elif _is_command(text) or _is_quit(text) or is_complete(text, self.database.engine.dialect):
            buffer.validate_and_handle()
        else:
            buffer.newline(copy_margin=False)

    def _run(self, text: str) -> None:
        if _is_command(text):
            self._command(*text.strip().rstrip(";").split(maxsplit=1))
            return
        for statement in statements(text, self.database.engine.dialect):
            with progress_bar("Running"):
                outcome = run(self.database.engine, statement)
            show(outcome)
            sys.stdout.flush()

    def _command(self, name: str, argument: str = "") -> None:
        if name in (".help", "help", "\\?"):
            print(HELP)
        elif name == ".tables":
            for table in self.database.tables():
                note(table)
        elif name == ".columns" and argument:
            for column, kind in self.database.table(argument).schema.items():
                note(f"{column}: {kind}")
        else:
            raise ParameterError("The shell's commands are .tables, .columns TABLE, .help and .quit.")


def _is_command(text: str) -> bool:
    return text.lstrip().startswith((".", "\\")) or text.strip().rstrip(";") == "help"


def _is_quit(text: str) -> bool:
    return text.strip().rstrip(";").lower() in _QUITS
