"""scikit-learn's estimators, exported by skl2onnx, give what scikit-learn and ONNX Runtime give."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import (
    calibration,
    cluster,
    datasets,
    decomposition,
    ensemble,
    impute,
    linear_model,
    multiclass,
    naive_bayes,
    neighbors,
    preprocessing,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.feature_extraction import text
from sklearn.pipeline import make_pipeline

import graphkit as gk
from benchmarks import zoo
from tests.support import assert_close, placed_on, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
PROVIDERS = [["numpy"], ["opencl", "numpy"]]
CLASSIFIERS = [
    tree.DecisionTreeClassifier(),
    ensemble.RandomForestClassifier(11),
    ensemble.ExtraTreesClassifier(11, max_depth=5),
    ensemble.GradientBoostingClassifier(n_estimators=8),
    ensemble.AdaBoostClassifier(n_estimators=5),
    ensemble.BaggingClassifier(n_estimators=3),
    linear_model.LogisticRegression(),
    multiclass.OneVsRestClassifier(linear_model.LogisticRegression()),
    calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
    naive_bayes.GaussianNB(),
    neighbors.KNeighborsClassifier(),
    *(svm.SVC(kernel=kind, probability=True) for kind in ("rbf", "linear", "poly", "sigmoid")),
    svm.NuSVC(probability=True),
    make_pipeline(preprocessing.StandardScaler(), decomposition.PCA(4), svm.SVC(probability=True)),
]
REGRESSORS = [
    tree.DecisionTreeRegressor(),
    ensemble.RandomForestRegressor(11),
    ensemble.GradientBoostingRegressor(n_estimators=8),
    linear_model.Ridge(),
    svm.SVR(),
    svm.NuSVR(kernel="poly"),
    svm.LinearSVR(max_iter=10_000),
    svm.SVC(),
    svm.LinearSVC(),
    svm.OneClassSVM(),
    ensemble.IsolationForest(n_estimators=3),
    cluster.KMeans(3),
]
TRANSFORMERS = [
    preprocessing.StandardScaler(),
    preprocessing.RobustScaler(),
    preprocessing.Binarizer(threshold=0.5),
    *(preprocessing.Normalizer(norm) for norm in ("l1", "l2")),
    preprocessing.KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform"),
    impute.SimpleImputer(),
]
LINES = np.array(["A red fish.", "Two blue fish, one red hen", "no fish", "red hen red fish 12"])


def samples(classes=3):
    x, y = datasets.make_classification(400, 8, n_informative=6, n_classes=classes, random_state=0)
    return x[:250].astype(np.float32), y[:250], x[250:].astype(np.float32)


def fitted(estimator, *data):
    estimator = clone(estimator)
    seeds = {name: 0 for name in estimator.get_params() if name.endswith("random_state")}
    return estimator.set_params(**seeds).fit(*data)


def results(proto, x):
    """The outputs on numpy alone, and on OpenCL where it has kernels."""
    for providers in PROVIDERS:
        yield list(gk.Session(gk.load(proto), providers=providers).run([x]).values())


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=repr)
@pytest.mark.parametrize(("classes", "as_strings"), [(2, False), (3, True), (10, False)])
def test_classifiers(estimator, classes, as_strings):
    x, y, unseen = samples(classes)
    trained = fitted(estimator, x, np.array(["cat", "dog", "émeu"])[y] if as_strings else 2 * y + 1)
    expected = trained.predict_proba(unseen)
    # Rounding decides a tie.
    best = np.sort(expected, axis=1)
    is_clear = best[:, -1] - best[:, -2] > 1e-4
    for labels, maps in results(to_onnx(trained, x[:1]), unseen):
        np.testing.assert_array_equal(labels[is_clear], trained.predict(unseen)[is_clear])
        assert list(maps[0]) == trained.classes_.tolist()
        chances = [list(row.values()) for row in maps]
        np.testing.assert_allclose(chances, expected, 0, 1e-4)


@pytest.mark.parametrize("estimator", REGRESSORS, ids=repr)
def test_predictions(estimator):
    x, y, unseen = samples()
    trained = fitted(estimator, x, y)
    proto = to_onnx(trained, x[:1], target_opset={"": 17, "ai.onnx.ml": 3})
    for first, *_ in results(proto, unseen):
        np.testing.assert_allclose(first.ravel(), trained.predict(unseen), 1e-4, 1e-4)


def test_several_targets_and_missing_values():
    x, y, unseen = samples()
    unseen[::3, 2] = x[::5, 2] = np.nan
    trained = fitted(ensemble.RandomForestRegressor(5), x, np.stack([y, x[:, 0]], axis=1))
    proto = to_onnx(trained, x[:1])
    (expected,) = run_onnxruntime(gk.load(proto), {"X": unseen}).values()
    for (actual,) in results(proto, unseen):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5)


@pytest.mark.parametrize("transformer", TRANSFORMERS, ids=repr)
def test_transformers(transformer):
    x, _, unseen = samples()
    if isinstance(transformer, impute.SimpleImputer):
        unseen[::3, 2] = np.nan
    trained = fitted(transformer, x)
    for (actual,) in results(to_onnx(trained, x[:1]), unseen):
        np.testing.assert_allclose(actual, trained.transform(unseen), 1e-5, 1e-5)


@pytest.mark.parametrize(
    "encoder",
    [preprocessing.OneHotEncoder(sparse_output=False), preprocessing.OrdinalEncoder()],
    ids=repr,
)
def test_categories(encoder):
    x = np.array([["red", "s"], ["blue", "m"], ["red", "l"]], object)
    trained = fitted(encoder, x)
    proto = to_onnx(trained, initial_types=[("X", StringTensorType([None, 2]))])
    for (actual,) in results(proto, x):
        np.testing.assert_array_equal(actual, trained.transform(x))


@pytest.mark.parametrize(
    "vectorizer",
    [
        text.CountVectorizer(token_pattern=r"[a-z0-9]+"),
        text.TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"[a-z0-9]+"),
    ],
    ids=repr,
)
def test_text(vectorizer):
    trained = fitted(vectorizer, LINES[:3])
    types = [("X", StringTensorType([None]))]
    proto = to_onnx(trained, initial_types=types, options={"locale": "C"})
    for (actual,) in results(proto, LINES):
        np.testing.assert_allclose(actual, trained.transform(LINES).toarray(), 1e-5)


@pytest.mark.parametrize("name", ["forest", "boosting", "svc", "tfidf"])
@pytest.mark.parametrize("providers", [*PROVIDERS, None], ids=str)
def test_the_zoo(name, providers):
    path, feeds = zoo.model(name)
    session = gk.Session(gk.load(path), providers=providers)
    assert_close(session.run(feeds), run_onnxruntime(path, feeds), 2e-4)
    if name != "tfidf":
        assert placed_on(session) == {providers[0] if providers else "opencl"}
