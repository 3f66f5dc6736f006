"""How a column's numbers or times are written."""

from typing import NamedTuple


class Form(NamedTuple):
    """The default is a program's: plain numbers, and ISO 8601."""

    pattern: str = ""  # a number's, as "$#", or a time's, as "{d:00} {m:Jan} {Y:0000}", with an example of each part
    negative: str = ""  # as "($#)"
    mark: str = ""  # before the decimals, if anything has shown it
    group: str = ""  # between thousands
    order: str = ""  # "dmy", "mdy" or "ymd", for dates such as 01/02/03
    fewest_decimals: int = 0
    most_decimals: int = -1  # no limit
    last_year: int = 0  # of the hundred that two digits stand for
