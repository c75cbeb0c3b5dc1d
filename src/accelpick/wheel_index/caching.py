"""Caching of values that are derived from one wheel index."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

_MISSING = object()


def cache_per_instance[F: Callable[..., Any]](function: F) -> F:
    """Cache the results of `function` on its first argument, a `WheelIndex` or a `Project`.

    The other arguments must be hashable. Threads that race may each call `function`, but all of
    them receive the result that was stored first.
    """

    @wraps(function)
    def get_result(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
        key = (function, args, *kwargs.items()) if kwargs else (function, args)
        result = instance.cache.get(key, _MISSING)
        if result is _MISSING:
            result = instance.cache.setdefault(key, function(instance, *args, **kwargs))
        return result

    return cast("F", get_result)
