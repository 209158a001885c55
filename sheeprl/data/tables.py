"""CSV and Parquet files, which DuckDB reads in pieces. Queries take the path as a value, and columns by position."""

import csv
import glob
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from sheeprl.config.schema import Reading
from sheeprl.data.episode import BadEpisode
from sheeprl.data.steps import PIECE, Log, wanted_columns
from sheeprl.envs.rows import Arrays
from sheeprl.errors import did_you_mean, import_extra

SUFFIXES = (".csv", ".tsv", ".parquet")
LAYOUT = "a table"
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_TITLE_LINES = 100  # that may come before the header
_PIECE_CHARACTERS = 8_000_000
# What a row's numbers, each between bars, show of the decimal mark. That of a doubtful number may mark the thousands.
_MARKS = {
    "point": r"\.\d* *\|",
    "comma": r"(,(\d{0,2}|\d{4,}) *\||(\d{4}|\D0|\.\d+),)",
    "doubtful_point": r"\| *[-+]?[1-9]\d{0,2}\.\d{3} *\|",
    "doubtful_comma": r"\| *[-+]?[1-9]\d{0,2},\d{3} *\|",
}


def read_table(file: Path, options: Reading) -> Log | None:
    """None for a table that has none of the named columns."""
    columns = options.columns.model_dump()
    if options.action_leads_to_row and columns["next_observations"]:
        raise BadEpisode("data.action_leads_to_row cannot hold for rows that have next_observations. Unset one.")
    wanted = wanted_columns(columns)
    table = (_Parquet if file.suffix.lower() == ".parquet" else _Csv)(file, wanted, options.decimal)
    if not (columns["observations"] and columns["actions"]):
        raise BadEpisode(
            f"its columns are {', '.join(table.header)}. Say which is which, as in 'data.columns.observations=[a,b]' "
            "data.columns.actions=c data.columns.rewards=d, with data.columns.episode if it holds several episodes."
        )
    missing = [name for name in table.names if _position(name, table.header) is None]
    if missing == table.names:
        return None
    if missing:
        hint = did_you_mean(missing[0], table.header)
        raise BadEpisode(f"it has no column {missing[0]}, only {', '.join(table.header)}.{hint} Check data.columns.")
    order = "the action that led to it" if options.action_leads_to_row else "the action taken at it"
    return Log(
        str(file), f"{LAYOUT} with each observation beside {order}", table, options.action_leads_to_row, table.cells
    )


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()


def _position(name: str, header: Sequence[str]) -> int | None:
    """A column is found in any letter case, unless only that tells two apart."""
    found = [at for at, own in enumerate(header) if own.strip() == name]
    found = found or [at for at, own in enumerate(header) if _plain(own) == _plain(name)]
    if len(found) > 1:
        raise BadEpisode(f"it has {len(found)} columns {name}. Rename all but one.")
    return found[0] if found else None


class _Table:
    """Yields the pieces of a `Log`. What is no number becomes NaN, which is an error only where a step needs it."""

    header: list[str]

    def __init__(self, file: Path, wanted: dict[str, str | list[str]], decimal: str | None) -> None:
        self.file, self.wanted, self.decimal = file, wanted, decimal
        self.cells = {key: [names] if isinstance(names, str) else names for key, names in wanted.items()}
        self.names = list(dict.fromkeys(name for names in self.cells.values() for name in names))
        self.duckdb = import_extra("duckdb", "tables")

    def __iter__(self) -> Iterator[Arrays]:
        with self._connected() as connection:
            yield from self._pieces(connection)

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        settings = {"threads": 1, "autoinstall_known_extensions": False, "temp_directory": ""}
        try:
            with self.duckdb.connect(config=settings) as connection:
                yield connection
        except self.duckdb.Error as error:
            raise BadEpisode(f"it cannot be read ({str(error).splitlines()[0]}). Save it again.") from error

    def _pieces(self, connection: Any) -> Iterator[Arrays]:
        raise NotImplementedError

    def _column(self, name: str) -> str:
        return f"c{_position(name, self.header)}"

    def _selection(self, numbers: dict[str, list[str]]) -> str:
        """`numbers` has an expression for each cell of each key."""
        own = [f"coalesce({x}, 'nan') AS k{n}_{i}" for n, key in enumerate(numbers) for i, x in enumerate(numbers[key])]
        labels = [f"trim({self._column(name)}::VARCHAR)" for name in self.cells.get("episode", [])]
        return ", ".join([*own, *[f"concat_ws(' ', {', '.join(labels)}) AS episode"] * bool(labels)])

    def _piece(self, numbers: dict[str, list[str]], found: Arrays, rows: np.ndarray) -> Arrays:
        piece = {"row": rows} | ({"episode": found["episode"]} if "episode" in found else {})
        for n, (key, own) in enumerate(numbers.items()):
            values = np.stack([found[f"k{n}_{i}"] for i in range(len(own))], 1)
            is_scalar = len(own) == 1 and isinstance(self.wanted[key], str) and "observations" not in key
            piece[key] = values[:, 0] if is_scalar else values
        return piece


class _Csv(_Table):
    def __init__(self, file: Path, wanted: dict[str, str | list[str]], decimal: str | None) -> None:
        super().__init__(file, wanted, decimal)
        with file.open("rb") as stream:
            head = stream.read(2**16) + stream.readline(2**16)
            head += stream.read(len(head) % 2)  # whole characters, in UTF-16 too
        guess = import_extra("charset_normalizer", "tables").from_bytes(head, cp_isolation=_ENCODINGS).best()
        self.encoding = guess.encoding if guess else "utf_8"
        with self._open() as text:
            lines = [line.lstrip("\ufeff") for line in islice(text, _TITLE_LINES)] or [""]
        readings = (
            (at, mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True), []))
            for at, line in enumerate(lines)
            for mark in ",;\t|"
        )
        self.title_lines, self.separator, self.header = max(readings, key=lambda reading: self._fit(reading[2]))
        self.marks: dict[str, int] = {}  # the first row with each of `_MARKS`

    def _fit(self, row: list[str]) -> tuple[int, int]:
        """The header is the row that holds the named columns. Without names, it is the one with the most words."""
        cells = set(map(_plain, row))
        return len(cells & set(map(_plain, self.names))), sum(cell[:1].isalpha() for cell in cells)

    def _open(self) -> TextIO:
        return self.file.open(encoding=self.encoding, errors="replace")

    def _pieces(self, connection: Any) -> Iterator[Arrays]:
        width, first = len(self.header), self.title_lines + 2
        numbers = {
            key: [self._number(self._column(name)) for name in own]
            for key, own in self.cells.items()
            if key != "episode"
        }
        used = [self._column(name) for key in numbers for name in self.cells[key]]
        marks = ", ".join(f"regexp_matches(cells, ${mark}) AS {mark}" for mark in _MARKS)
        query = f"""
            SELECT {self._selection(numbers)},
                trim(concat({", ".join(f"c{n}" for n in range(width))}), e' \\t') = '' AS empty,
                coalesce(trim(c{width}), '') != '' AS long,
                concat_ws('|', '', {", ".join(used)}, '') AS cells, {marks}
            FROM read_csv($path, columns=$columns, delim=$separator, auto_detect=false, header=false, quote='"',
                escape='"', null_padding=true, strict_mode=false, parallel=false)"""
        query = f"SELECT * EXCLUDE cells FROM ({query})"
        values = _MARKS | {"columns": {f"c{n}": "VARCHAR" for n in range(width + 1)}, "separator": self.separator}
        with self._open() as text, tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "piece.csv")
            list(islice(text, self.title_lines + 1))
            while lines := self._lines(text):
                path.write_bytes(lines.encode())
                found = connection.execute(query, values | {"path": glob.escape(str(path))}).fetchnumpy()
                rows, first = first + np.arange(len(found["empty"])), first + len(found["empty"])
                self._check(found, rows)
                yield {key: x[~found["empty"]] for key, x in self._piece(numbers, found, rows).items()}

    def _lines(self, text: TextIO) -> str:
        """The next whole rows. Blank lines get a separator, so that they count in the rows' numbers."""
        lines = "".join(line if line != "\n" else f"{self.separator}\n" for line in text.readlines(_PIECE_CHARACTERS))
        for line in islice(text, _TITLE_LINES * (lines.count('"') % 2)):  # a quoted cell may span lines
            lines += line
            if line.count('"') % 2:
                break
        return lines.replace("\N{MINUS SIGN}", "-")

    def _number(self, column: str) -> str:
        point, comma = f"replace({column}, ',', '')", f"replace(replace({column}, '.', ''), ',', '.')"
        plain = {"point": point, "comma": comma, None: f"replace({column}, ',', '.')"}[self.decimal]
        spaced = rf"replace(regexp_replace({column}, '\pZ', '', 'g'), ',', '.')"
        grouped = {r"(,\d{3})+(\.\d+)?": point, r"(\.\d{3})+(,\d+)?": comma, r"(\pZ\d{3})+([.,]\d+)?": spaced}
        cases = (rf"WHEN regexp_full_match({column}, ' *[-+]?\d{{1,3}}{end} *') THEN {x}" for end, x in grouped.items())
        flag = f"CASE lower(trim({column})) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
        return f"coalesce(TRY_CAST({plain} AS DOUBLE), {flag}, TRY_CAST(CASE {' '.join(cases)} END AS DOUBLE))"

    def _check(self, found: Arrays, rows: np.ndarray) -> None:
        for row in rows[found["long"]][:1]:
            raise BadEpisode(
                f"row {row} has more cells than the header. Put quotes around any that holds {self.separator!r}."
            )
        marks = self.marks = {mark: rows[found[mark]][0] for mark in _MARKS if found[mark].any()} | self.marks
        is_comma = "point" not in marks and ("comma" in marks or self.separator == ";")
        doubts = [marks.get("doubtful_comma", 0) * (not is_comma), marks.get("doubtful_point", 0) * ("comma" in marks)]
        if any(doubts) and not self.decimal:
            raise BadEpisode(
                f"row {max(doubts)} has a number whose point or comma may mark the thousands. Name the decimal mark "
                "with data.decimal=point or data.decimal=comma."
            )


class _Parquet(_Table):
    """A column of lists counts as that many columns."""

    _FROM = "read_parquet($path, hive_partitioning=false, file_row_number=true)"

    def __init__(self, file: Path, wanted: dict[str, str | list[str]], decimal: str | None) -> None:
        super().__init__(file, wanted, decimal)
        self.path = {"path": glob.escape(str(file.absolute()))}
        with self._connected() as connection:
            self.rows = connection.execute(f"SELECT count(*) FROM {self._FROM}", self.path).fetchone()[0]
            self.first = connection.execute(f"FROM {self._FROM} LIMIT 1", self.path).fetchone()
            self.header = [column[0] for column in connection.description[:-1]]

    def _pieces(self, connection: Any) -> Iterator[Arrays]:
        numbers = {}
        for key in (key for key in self.cells if key != "episode" and self.rows):
            cells = [pair for name in self.cells[key] for pair in self._cells_of(name)]
            self.cells[key], numbers[key] = [name for name, _ in cells], [f"TRY_CAST({x} AS DOUBLE)" for _, x in cells]
        query = f"""
            SELECT {self._selection(numbers)}
            FROM {self._FROM} AS t({", ".join(f"c{n}" for n in range(len(self.header)))})
            WHERE file_row_number >= $start AND file_row_number < $end"""
        for start in range(0, self.rows, 2 * PIECE):
            end = min(start + 2 * PIECE, self.rows)
            found = connection.execute(query, self.path | {"start": start, "end": end}).fetchnumpy()
            yield self._piece(numbers, found, np.arange(start, end) + 1)

    def _cells_of(self, name: str) -> list[tuple[str, str]]:
        column, value = self._column(name), self.first[_position(name, self.header)]
        if not isinstance(value, list | tuple):
            return [(name, column)]
        size = len(value)
        return [(f"{name}[{n}]", f"CASE len({column}) WHEN {size} THEN {column}[{n + 1}] END") for n in range(size)]
