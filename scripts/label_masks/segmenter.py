"""Finds objects in a clip's first frame with SAM 2.1, and propagates their masks."""

import cv2
import numpy as np
import torch
from clips import estimate_motion
from objects import Segmentation, select_objects
from transformers import Sam2VideoConfig, Sam2VideoInferenceSession, Sam2VideoModel

from siamjax.errors import InputError

_IMAGE_SIDE = 512  # Half of SAM's own, which is four times as fast and suffices for small clips.
_MASK_SIDE = _IMAGE_SIDE // 4
_POINT_COUNT = 80
_MEAN, _STD = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])


class Segmenter:
    """SAM 2.1 on a GPU if there is one. `model` is a Hugging Face name or a directory."""

    def __init__(self, model: str):
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            config = Sam2VideoConfig.from_pretrained(model)
            config.image_size = config.prompt_encoder_config.image_size = _IMAGE_SIDE
            sizes = [[_IMAGE_SIDE // stride] * 2 for stride in (4, 8, 16)]
            config.vision_config.backbone_feature_sizes = sizes
            config.memory_attention_rope_feat_sizes = sizes[-1]
            self._model = Sam2VideoModel.from_pretrained(
                model, config=config, dtype=torch.float32, use_safetensors=True
            )
        except OSError as error:
            raise InputError(
                f"Cannot load --model={model}; expected a SAM 2.1 directory, or a Hugging Face "
                "name and network access."
            ) from error
        self._model.to(self._device).eval()

    @torch.inference_mode()
    def segment_clip(self, frames: np.ndarray) -> list[Segmentation]:
        """Returns up to six objects in RGB `frames` [T, H, W, 3]."""
        resized = np.array([cv2.resize(frame, (_IMAGE_SIDE, _IMAGE_SIDE)) for frame in frames])
        pixels = torch.from_numpy((resized - _MEAN) / _STD).permute(0, 3, 1, 2).to(self._device)
        motion = estimate_motion(frames, _MASK_SIDE)
        objects = select_objects(*self._segment_points(pixels[:1], _sample_points(motion)), motion)
        if not objects:
            return []
        boxes, priorities = zip(*objects, strict=True)
        logits, confidences = self._propagate_boxes(pixels, boxes)
        masks = torch.nn.functional.interpolate(logits, frames.shape[1:3], mode="bilinear") > 0
        return list(map(Segmentation, masks.cpu().numpy(), confidences, priorities))

    def _segment_points(
        self, image: torch.Tensor, points: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns three masks' logits [3 N, S, S] and predicted IoUs for `points` [N, 2]."""
        model = self._model
        *fine, coarse = model.get_image_features(image, return_dict=True).fpn_hidden_states
        *fine, coarse = (
            tokens.permute(1, 2, 0).unflatten(2, (round(len(tokens) ** 0.5), -1))
            for tokens in (*fine, coarse + model.no_memory_embedding)
        )
        prompts = self._to_prompt(points)[:, 0, :, None]
        labels = torch.ones(prompts.shape[:3], dtype=torch.int32, device=self._device)
        sparse, dense = model.prompt_encoder(prompts, labels, None, None)
        logits, confidences, _, _ = model.mask_decoder(
            image_embeddings=coarse,
            image_positional_embeddings=model.get_image_wide_positional_embeddings(),
            sparse_prompt_embeddings=sparse,
            dense_prompt_embeddings=dense,
            multimask_output=True,
            high_resolution_features=fine,
        )
        return logits.flatten(0, 2).cpu().numpy(), confidences.flatten().cpu().numpy()

    def _propagate_boxes(
        self, pixels: torch.Tensor, boxes: tuple[np.ndarray, ...]
    ) -> tuple[torch.Tensor, np.ndarray]:
        """Returns logits [N, T, S, S] and confidences [N, T] for N first-frame `xyxy` boxes."""
        session = Sam2VideoInferenceSession(
            pixels, _IMAGE_SIDE, _IMAGE_SIDE, *[self._device] * 3, dtype=torch.float32
        )
        corner_labels = torch.tensor([[[2, 3]]], dtype=torch.int32)
        for index, box in enumerate(boxes):
            corners = self._to_prompt(box.reshape(2, 2))
            prompt = {"point_coords": corners, "point_labels": corner_labels}
            session.add_point_inputs(session.obj_id_to_idx(index), 0, prompt)
        session.obj_with_new_inputs = list(range(len(boxes)))
        confidences = []

        def record_confidence(module: torch.nn.Module, inputs: object, outputs: tuple) -> None:
            _, predicted_ious, _, presence_logit = outputs
            confidences.append(float(predicted_ious.max() * (presence_logit > 0)))

        # The model's output omits the predicted IoU. It decodes each object in turn.
        with self._model.mask_decoder.register_forward_hook(record_confidence):
            logits = [self._model(session, index).pred_masks for index in range(len(pixels))]
        return torch.cat(logits, dim=1), np.reshape(confidences, (len(pixels), len(boxes))).T

    def _to_prompt(self, points: np.ndarray) -> torch.Tensor:
        """Converts `points` [N, 2] in mask cells to [1, 1, N, 2] in image pixels."""
        scaled = points[None, None] * _IMAGE_SIDE / _MASK_SIDE
        return torch.tensor(scaled, dtype=torch.float32, device=self._device)


def _sample_points(motion: np.ndarray) -> np.ndarray:
    """Returns `x, y` [N, 2] in cells of `motion` [S, S], mostly central or moving."""
    side = len(motion)
    points = np.stack(np.meshgrid(*[np.arange(side) + 0.5] * 2), axis=-1).reshape(-1, 2)
    centrality = np.exp(-((points / side - 0.5) ** 2).sum(1) / (2 * 0.3**2))
    weights = (motion.ravel() ** 2 + 0.12) * centrality
    return np.random.default_rng(0).choice(points, _POINT_COUNT, p=weights / weights.sum())
