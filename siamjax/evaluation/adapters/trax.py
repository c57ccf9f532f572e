"""A TraX server, through which vot-toolkit drives a tracker. It needs the package `vot-trax`.

In the workspace's `trackers.ini`:

    [siamvit-tiny]
    protocol = trax
    command = /path/to/python -m siamjax.evaluation.adapters.trax siamvit-tiny
    timeout = 120
"""

import sys
from typing import TYPE_CHECKING

import siamjax
from siamjax.environment import configure_jax
from siamjax.errors import InputError
from siamjax.io.images import read_image

if TYPE_CHECKING:
    from siamjax.tracking import Tracker


def serve(tracker: "Tracker") -> None:
    """Replies to each frame with a box and a confidence, until the client quits."""
    try:
        import trax
    except ImportError:
        raise InputError("TraX is not installed; expected `pip install vot-trax`.") from None

    stream, targets = tracker.stream(), list[int]()
    with trax.Server(
        [trax.Region.RECTANGLE], [trax.Image.PATH], tracker_name=tracker.name
    ) as server:
        while (request := server.wait()).type != trax.TraxStatus.QUIT:
            frame = read_image(request.image[trax.ImageChannel.COLOR].path())
            if request.type == trax.TraxStatus.INITIALIZE:
                while targets:
                    stream.remove(targets.pop())
                box, properties = request.objects[0][0].bounds(), {}
                targets.append(stream.add(frame, box))
            else:
                result = stream.update(frame)
                box, properties = result.boxes[0].tolist(), {"confidence": float(result.scores[0])}
            server.status([(trax.Rectangle.create(*box), properties)])


if __name__ == "__main__":
    configure_jax()  # vot-toolkit starts a process per anchor, so the compilation cache matters.
    try:
        serve(siamjax.load(*sys.argv[1:2]))
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
