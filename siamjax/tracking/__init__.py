"""The tracking contract, its decoders and wrappers, and the drivers that run it."""

from siamjax.tracking.decoders.base import Decoder
from siamjax.tracking.decoders.box_regression import BoxRegression
from siamjax.tracking.decoders.mask_regression import MaskRegression
from siamjax.tracking.decoders.scale_pyramid import ScalePyramid
from siamjax.tracking.pipeline import Crop, CropSpec, Pipeline, SearchStage, Stage, StateKey
from siamjax.tracking.runtime.segmentation import segment_target
from siamjax.tracking.runtime.slots import Slots
from siamjax.tracking.state import Candidates, TrackResult, TrackState
from siamjax.tracking.stream import Stream, StreamResult
from siamjax.tracking.tracker import Tracker, TrackerConfig
from siamjax.tracking.wrappers.cascade_search import CascadeSearch
from siamjax.tracking.wrappers.freeze_static_box import FreezeStaticBox
from siamjax.tracking.wrappers.learned_update import LearnedUpdate
from siamjax.tracking.wrappers.pre_locate import PreLocate
from siamjax.tracking.wrappers.redetect import Redetect
from siamjax.tracking.wrappers.refine_box import RefineBox
from siamjax.tracking.wrappers.rerank_distractors import RerankDistractors
from siamjax.tracking.wrappers.search_tiles import SearchTiles
from siamjax.tracking.wrappers.select_action import LearnedSelector, SelectAction, ThresholdSelector
from siamjax.tracking.wrappers.skip_inference import SkipInference
from siamjax.tracking.wrappers.suppress_distractors import SuppressDistractors
from siamjax.tracking.wrappers.track_identity import TrackIdentity
from siamjax.tracking.wrappers.update_dynamic_template import UpdateDynamicTemplate
from siamjax.tracking.wrappers.update_template import UpdateTemplate

__all__ = [
    "BoxRegression",
    "Candidates",
    "CascadeSearch",
    "Crop",
    "CropSpec",
    "Decoder",
    "FreezeStaticBox",
    "LearnedSelector",
    "LearnedUpdate",
    "MaskRegression",
    "Pipeline",
    "PreLocate",
    "Redetect",
    "RefineBox",
    "RerankDistractors",
    "ScalePyramid",
    "SearchStage",
    "SearchTiles",
    "SelectAction",
    "SkipInference",
    "Slots",
    "Stage",
    "StateKey",
    "Stream",
    "StreamResult",
    "SuppressDistractors",
    "ThresholdSelector",
    "TrackIdentity",
    "TrackResult",
    "TrackState",
    "Tracker",
    "TrackerConfig",
    "UpdateDynamicTemplate",
    "UpdateTemplate",
    "segment_target",
]
