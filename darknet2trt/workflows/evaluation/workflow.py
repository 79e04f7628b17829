"""The public function `evaluate`, which the `eval` command calls."""

import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from darknet2trt.engine.source_model import load_source_network
from darknet2trt.errors import (
    Error,
    InputError,
    convert_options_to_flags,
    format_option,
    format_option_name,
)
from darknet2trt.model.data_file import is_data_file, resolve_names_file
from darknet2trt.model.loader import LoadRequest
from darknet2trt.model.network import Network
from darknet2trt.options import check_bit_depth
from darknet2trt.redaction import reject_url
from darknet2trt.runtime.backend_factory import read_metadata
from darknet2trt.storage.file_extensions import is_model_file
from darknet2trt.storage.files import PathLike
from darknet2trt.workflows.evaluation.candidates import (
    Candidate,
    LoadFailure,
    iter_converted_candidates,
    iter_model_candidates,
)
from darknet2trt.workflows.evaluation.datasets.annotations import read_dataset
from darknet2trt.workflows.evaluation.datasets.dataset import Dataset
from darknet2trt.workflows.evaluation.datasets.label_paths import (
    find_common_directory,
    normalize_path,
)
from darknet2trt.workflows.evaluation.diagnosis import check_class_order, check_localization
from darknet2trt.workflows.evaluation.metrics.average_precision import require_evaluator
from darknet2trt.workflows.evaluation.metrics.detection import Evaluation
from darknet2trt.workflows.evaluation.outputs.output_paths import OutputPaths
from darknet2trt.workflows.evaluation.outputs.worst_images import save_worst_images
from darknet2trt.workflows.evaluation.ranking import (
    Measurement,
    Ranking,
    RunSettings,
    measure_candidate,
    rank_candidates,
)
from darknet2trt.workflows.evaluation.report import EvaluationReport, UnsavedReportError
from darknet2trt.workflows.evaluation.thresholds import DEFAULT_MAP_THRESHOLD, resolve_thresholds

log = logging.getLogger(__name__)


def evaluate(
    source: PathLike | Network,
    annotations: PathLike,
    *,
    weights: PathLike | Iterable[PathLike] | None = None,
    images: PathLike | None = None,
    skip_unknown: bool = False,
    score: float | None = None,
    threshold: float = DEFAULT_MAP_THRESHOLD,
    nms: float | None = None,
    agnostic_nms: bool = False,
    compare_preprocessing: bool = False,
    reference: bool = False,
    model: PathLike | None = None,
    json: PathLike | None = None,
    plot: PathLike | None = None,
    save: PathLike | None = None,
    random_weights: bool = False,
    names: PathLike | None = None,
    size: str | tuple[int, int] | None = None,
    fit: str | None = None,
    fork: str | None = None,
    bit_depth: int | None = None,
    device: int = 0,
) -> EvaluationReport:
    """Measure a detector's mAP, or a classifier's top-1 and top-5 accuracy, on labeled images.

    An image or one of several weights files that cannot be read is listed in the report's `skipped`
    and `errors`. If several variants are compared, the report describes the best one.

    Args:
        source: An engine, an ONNX file, a .cfg or .wts file, or a loaded `Model`.
        annotations: A directory, an image list, a `.data` or `data.yaml` file, or COCO JSON.
        weights: A weights file, or several to rank. Default: the one next to the cfg.
        images: The directory of the images. Default: found from `annotations`.
        skip_unknown: Exclude the categories that are not classes of the model.
        score: Count true and false positives above this score. Default: 0.25.
        threshold: The lowest score that enters the mAP. If it is 0.25 or more and `score` is not
            set, it is applied as `score`.
        nms: As in `Detector`.
        agnostic_nms: As in `Detector`.
        compare_preprocessing: Rank each plausible `fit` and `fork`, unless that option is set.
        reference: Also evaluate the source model of an engine or ONNX file, in NumPy.
        model: For `reference`: the source model, if it has moved.
        json: A file or directory in which to write the report's `metrics`.
        plot: A file or directory in which to plot the curves and the confusion matrix.
        save: A directory in which to draw the images with the most errors.
        random_weights: As in `load`.
        names: As in `load`.
        size: As in `load`.
        fit: As in `load`.
        fork: As in `load`.
        bit_depth: As in `read_image`.
        device: The index of the GPU that runs an engine.

    Raises:
        InputError: A file or an argument is invalid, or the labels' class order is not the model's.
        MachineError: An engine lacks a GPU or TensorRT, or an output cannot be written.
        CheckError: The network's output contains NaN or infinity.
    """
    threshold, score = resolve_thresholds(threshold, score)
    check_bit_depth(bit_depth)
    output_paths = OutputPaths.resolve(json, plot, save)
    annotations_path = _convert_to_path(annotations)
    weights_list = [weights] if isinstance(weights, str | os.PathLike) else weights
    weights_paths = list(dict.fromkeys(map(_convert_to_path, weights_list or ())))
    if weights is not None and not weights_paths:
        raise InputError(f"{format_option_name('weights')} is empty", "pass at least one file")
    source_path = (
        Path(source.sources.model.path) if isinstance(source, Network) else _convert_to_path(source)
    )
    request = LoadRequest.create(
        source_path, next(iter(weights_paths), None), random_weights, names, size, fit, fork
    )
    reference_candidate = None
    if reference:
        reference_candidate = _load_reference(source_path, model, weights_paths)
        request = replace(request, weights=None)
    elif model:
        raise InputError(
            f"{format_option('model', str(model))} requires {format_option('reference', True)}",
            f"add {format_option('reference', True)}, or omit {format_option('model')}",
        )

    candidates: Iterator[Candidate | LoadFailure]
    if isinstance(source, Network) or not is_model_file(source_path):
        converted = source if isinstance(source, Network) else source_path
        candidates = iter_converted_candidates(converted, request, compare_preprocessing)
    else:
        request = _add_dataset_names(request, annotations_path)
        candidates = iter_model_candidates(request, weights_paths, compare_preprocessing)
    first_candidate, candidates = _peek_candidate(candidates)
    signature = first_candidate.metadata.signature
    settings = RunSettings(
        *signature.resolve_thresholds(threshold, nms), agnostic_nms, score, bit_depth, device
    )
    if signature.is_detector:
        require_evaluator()
    dataset = read_dataset(
        annotations_path,
        None if images is None else _convert_to_path(images),
        signature,
        skip_unknown=skip_unknown,
        model_files=first_candidate.files,
    )
    model_paths = [*first_candidate.files, *weights_paths]
    model_paths += reference_candidate.files if reference_candidate else ()
    output_paths.check_paths([*model_paths, *dataset.files, *dataset.images])

    ranking = rank_candidates(
        candidates, dataset, settings, has_several_weights=len(weights_paths) > 1
    )
    if skipped_count := len(ranking.best.evaluation.skipped):
        log.warning("the metrics exclude %d of %d images", skipped_count, len(dataset.images))
    check_class_order(ranking.evidence, dataset)
    if evaluation := _get_detector_evaluation(ranking.best):
        check_localization(evaluation)
    reference_measurement = None
    if reference_candidate:
        log.info("Evaluating the reference on the CPU")
        reference_measurement = measure_candidate(
            reference_candidate, dataset, settings, reference=True
        )
    report = _create_report(ranking, reference_measurement, dataset, settings)
    if compare_preprocessing or len(weights_paths) > 1:
        report.metrics["ranking"] = ranking.rows
    try:
        output_paths.write_report(
            report.metrics, evaluation, _get_detector_evaluation(reference_measurement)
        )
        if directory := output_paths.image_directory:
            score = max(settings.score, settings.threshold)
            save_worst_images(directory, ranking.best.evaluation, dataset, score, bit_depth)
    except Error as error:
        unsaved_error = UnsavedReportError(error.cause, error.fix)
        unsaved_error.report = report
        raise unsaved_error from None
    return report


def _convert_to_path(path: PathLike) -> Path:
    reject_url(path)
    return Path(path)


def _load_reference(
    engine_path: Path, model_path: PathLike | None, weights_paths: list[Path]
) -> Candidate:
    option = format_option("reference", True)
    if is_model_file(engine_path):
        cause = f"{option} requires an engine or ONNX file, got the model {engine_path}"
        raise InputError(cause, f"omit {option}, or pass an engine or ONNX file")
    if len(weights_paths) > 1:
        cause = f"{option} requires one weights file, got {len(weights_paths)}"
        raise InputError(cause, f"pass the weights that {engine_path} was converted from")
    network = load_source_network(
        engine_path,
        read_metadata(engine_path),
        _convert_to_path(model_path) if model_path else None,
        next(iter(weights_paths), None),
    )
    return Candidate(network, network, network.files)


def _add_dataset_names(request: LoadRequest, annotations_path: Path) -> LoadRequest:
    """Use a `.data` file's names, or the loader would warn that they are missing."""
    has_names = request.names or request.model.with_suffix(".names").exists()
    if has_names or not is_data_file(annotations_path):
        return request
    return replace(request, names=resolve_names_file(annotations_path))


def _peek_candidate(
    candidates: Iterator[Candidate | LoadFailure],
) -> tuple[Candidate, Iterator[Candidate | LoadFailure]]:
    """Return the first item that has loaded, and an iterator that still yields every item."""
    failures: list[LoadFailure] = []
    for candidate in candidates:
        if isinstance(candidate, Candidate):
            return candidate, chain(failures, [candidate], candidates)
        failures.append(candidate)
    raise failures[0].error


def _get_detector_evaluation(measurement: Measurement | None) -> Evaluation | None:
    evaluation = measurement and measurement.evaluation
    return evaluation if isinstance(evaluation, Evaluation) else None


def _create_report(
    ranking: Ranking, reference: Measurement | None, dataset: Dataset, settings: RunSettings
) -> EvaluationReport:
    metadata, metrics = ranking.best.candidate.metadata, dict(ranking.best.metrics)
    if dataset.signature.is_detector:
        metrics |= {
            "threshold": settings.threshold,
            "nms": settings.nms,
            "agnostic_nms": settings.agnostic_nms,
        }
    metrics |= {"fork": str(metadata.fork), "fit": str(metadata.signature.fit)}
    errors = {**ranking.errors, **ranking.best.evaluation.skipped}
    metrics["skipped"] = [
        {"source": str(path), "error": convert_options_to_flags(error.cause)}
        for path, error in errors.items()
    ]
    if reference:
        metrics["reference"] = reference.metrics
    image_directories = set(map(normalize_path, {path.parent for path in dataset.images}))
    return EvaluationReport(
        metrics,
        list(errors.values()),
        find_common_directory(image_directories),
        dataset.names_path,
        metadata.fork_reason,
        metadata.fit_reason,
    )
