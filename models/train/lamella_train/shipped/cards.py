"""The cards of the shipped detectors. Thresholds were chosen on the validation images."""

from collections.abc import Sequence

from lamella_train.card import Card
from lamella_train.detector.network import FEATURE_COUNT, HALO, RAY_COUNT, TILE_SIZE
from lamella_train.shipped.corpus import CELL_TYPES, DATASETS, KI67_CLASSES
from lamella_train.shipped.stages import MIXTURES, STAGES

MPP_TOLERANCE = 0.06
NMS_IOU = 0.4
NUCLEI_THRESHOLD = 0.22
THRESHOLDS = {"nuclei": NUCLEI_THRESHOLD, "cell-types": NUCLEI_THRESHOLD, "ki67": 0.26}
# Added to the class logits of `cell-types`, which otherwise predicts too few spindle-shaped nuclei.
CELL_TYPE_LOGIT_OFFSETS = (0, 0, 0.75, 0)


def _list_credits(model_name: str) -> list[str]:
    stage_names = {"base", model_name, "nuclei" if model_name == "cell-types" else "base"}
    used = {
        dataset_name
        for stage_name in stage_names
        for weights in vars(MIXTURES[stage_name]).values()
        for dataset_name in weights
    }
    return list(dict.fromkeys(each.credit for name, each in DATASETS.items() if name in used))


def _create_card(
    name: str,
    description: str,
    classes: Sequence[str],
    stains: Sequence[str],
    notes: str,
    colours: Sequence[tuple[int, int, int]] = (),
) -> Card:
    return Card(
        name=name,
        task="detect",
        description=f"{description} For research, not diagnosis.",
        mpp=STAGES[name].mpp,
        tile_size=TILE_SIZE,
        output={"layout": "grid", "nms_iou": NMS_IOU, "rays": RAY_COUNT, "features": FEATURE_COUNT},
        classes=classes,
        data=_list_credits(name),
        licence="CC BY-NC-SA 4.0",
        notes=notes,
        halo=HALO,
        mpp_tolerance=MPP_TOLERANCE,
        stains=stains,
        colours=colours,
    )


CARDS = {
    card.name: card
    for card in (
        _create_card(
            "nuclei",
            "Nuclei in H&E and IHC, with outlines.",
            ["nucleus"],
            ["H&E", "IHC"],
            "Outlines were annotated on H&E only. Those in IHC are model-labelled.",
        ),
        _create_card(
            "cell-types",
            "The nuclei of `nuclei`, in four types, for H&E.",
            CELL_TYPES,
            ["H&E"],
            "Types were annotated in colon, breast, lung, kidney, prostate and melanoma.",
        ),
        _create_card(
            "ki67",
            "Tumour cells in Ki-67 IHC, as positive and negative.",
            KI67_CLASSES,
            ["IHC"],
            "Cells were annotated as points, in breast cancer only. Outlines are model-labelled.",
            colours=[(255, 130, 0), (0, 70, 255)],
        ),
    )
}
