"""Which recipe is in force."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from flawline.station.alarms import Alarms
from flawline.station.library import LoadedRecipe, RecipeLibrary

_log = logging.getLogger(__name__)


class RecipeSelection:
    """Changes are made one at a time, in the order in which they were asked for, so the last one stands.

    Whenever the recipe in force is not the one that the PLC asks for, `faults` says why.
    """

    def __init__(self, library: RecipeLibrary, recipe: LoadedRecipe, faults: Alarms) -> None:
        self.recipe = recipe
        self._library = library
        self._faults = faults
        self._required = 0
        """The number that the PLC asks for, or 0 for any."""
        self._requests = 0
        """How many requests the PLC has made; each is known by its place in that count."""
        self._loading: int | None = None
        self._failure: str | None = None
        self._lock = threading.Lock()
        self._changes = ThreadPoolExecutor(1, "recipe")

    @contextmanager
    def held(self) -> Iterator[LoadedRecipe]:
        """Yield the recipe in force. It and its fault do not change meanwhile, so the block must be brief."""
        with self._lock:
            yield self.recipe

    def change(self, successor: Callable[[LoadedRecipe], LoadedRecipe], what: str) -> None:
        """Put in force what `successor` makes of the recipe in force. If it raises, nothing changes."""
        self._changes.submit(lambda: self._put_in_force(successor(self.recipe), what)).result()

    def require(self, number: int) -> None:
        """Start to load the PLC's recipe, and hold the station to it. With 0, any recipe will do."""
        with self._lock:
            self._required = number
            self._failure = None
            if number:
                _log.info("The PLC asks for recipe %d", number)
                self._requests += 1
                if self._loading or number != self.recipe.number:
                    self._loading = number
                    self._changes.submit(self._load, number, self._requests)
            self._report()

    def close(self) -> None:
        """Finish the changes that were asked for."""
        self._changes.shutdown()

    def _load(self, number: int, request: int) -> None:
        failure = None
        try:
            if request == self._requests and number != self.recipe.number:
                self._put_in_force(self._library.open(number), "chosen by the PLC")
        except Exception as error:  # Nobody waits for this call: whatever went wrong becomes an alarm.
            failure = f"the PLC asks for recipe {number}, which cannot be put in force. {error}"
            _log.error("Recipe %d cannot be put in force: %s", number, error)
        with self._lock:
            if request == self._requests:
                self._loading = None
                self._failure = failure
                self._report()

    def _put_in_force(self, recipe: LoadedRecipe, what: str) -> None:
        self._library.record(recipe, what)
        with self._lock:
            self.recipe = recipe
            self._failure = None
            self._report()

    def _report(self) -> None:
        if self._loading:
            fault = f"recipe {self._loading} is being loaded for the PLC"
        elif self._required in (0, self.recipe.number):
            fault = None
        else:
            fault = self._failure or (
                f"the PLC asks for recipe {self._required}, but recipe {self.recipe.number} was chosen at the station: "
                "switch back, or change the PLC's number"
            )
        self._faults.set("recipe", fault)
