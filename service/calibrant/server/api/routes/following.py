"""For callers that apply a version in their own process, as the client's `follow` does."""

from fastapi import APIRouter

from calibrant.formats.bodies import Form
from calibrant.schemas.following import Active, ActiveOptions, ScoreCounts
from calibrant.server.api.openapi import documented
from calibrant.server.api.rights import MayRead, MayScore
from calibrant.server.api.routes.models import ModelId
from calibrant.server.usecases import following

ACTIVE = "/models/{model_id}/active"
TRAFFIC = "/models/{model_id}/traffic"

router = APIRouter(tags=["Calibrate"])


@router.get(ACTIVE, **documented(ActiveOptions, 404, 409))
async def get_active(model_id: ModelId, request: MayRead) -> Active:
    """The version in service. It is answered from memory, so it is cheap to poll."""
    options = await request.options(ActiveOptions)
    return await following.active(request.backend, model_id, options.classifier)


@router.post(TRAFFIC, status_code=204, **documented(Form(ScoreCounts), 404))
async def count_scores(model_id: ModelId, request: MayScore) -> None:
    """Show the monitor how scores without IDs were spread, where the caller applied the map."""
    await following.count_scores(request.backend, model_id, await request.options(ScoreCounts))
