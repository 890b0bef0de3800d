"""The service's refusals. Any other `InsituError` is answered with 422."""

from insitu.errors import InsituError


class Refusal(InsituError):
    status = 422


class NotSignedIn(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    """Also what belongs to someone else, so that its existence is not given away."""

    status = 404


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class TooMany(Refusal):
    status = 429


class Fault(Refusal):
    """A mistake of insitu's own, whose traceback is in the log."""

    status = 500


def status_of(error: InsituError) -> int:
    return error.status if isinstance(error, Refusal) else 422
