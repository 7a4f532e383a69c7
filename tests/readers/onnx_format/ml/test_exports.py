"""Models that scikit-learn, LightGBM and XGBoost train here, as their converters write them."""

import importlib.util

import numpy as np
import pytest

from tests.readers.onnx_format.graphs import assert_agrees, load, oracle
from tests.support import require

for package in ("sklearn", "skl2onnx", "onnxmltools", "lightgbm", "xgboost"):
    require(importlib.util.find_spec(package), f"needs {package}, from requirements-dev.txt")

pytestmark = pytest.mark.filterwarnings("ignore")

_generator = np.random.default_rng(0)
X = _generator.standard_normal((240, 5)).astype(np.float32)
X[:, 4] = _generator.integers(0, 9, len(X))
AMOUNTS = X[:, 0] * 2 + X[:, 1] * X[:, 2] + np.isin(X[:, 4], [1, 4, 6]) * 2 + _generator.normal(0, 0.3, len(X))
HOLED = np.where(_generator.random(X.shape) < 0.1, np.nan, X)
TARGETS = {
    "amounts": AMOUNTS,
    "two amounts": np.stack([AMOUNTS, X[:, 3]], 1),
    "two classes": np.where(AMOUNTS > 1, 7, 3),
    "four classes": np.array(["cold", "mild", "warm", "hot"])[np.digitize(AMOUNTS, [-1, 1, 2])],
    "bits": (AMOUNTS > 1).astype(int),
    "grades": np.digitize(AMOUNTS, [-1, 1, 2]),
}
TRAINING = slice(160)


def as_table(maps):
    return np.array([[row[key] for key in sorted(row)] for row in maps])


def assert_export_agrees(built, feeds):
    """One row is run alone, and the others together. Gives the outputs."""
    built.ir_version = min(built.ir_version, 10)
    with load(built) as session:
        first, rest = (session.run({name: x[rows] for name, x in feeds.items()}) for rows in (slice(1), slice(1, None)))
    results = []
    for name, expected in oracle(built)(feeds).items():
        results.append(np.concatenate([first[name], rest[name]]))
        if isinstance(expected, list):
            assert set(results[-1][0]) == set(expected[0])
            assert_agrees(as_table(results[-1]), as_table(expected), name)
        else:
            assert_agrees(results[-1], expected, name)
    return results


def assert_predicts(results, predicted):
    if predicted.dtype.kind == "f":
        assert_agrees(results[0].reshape(predicted.shape), predicted.astype(results[0].dtype))
    else:
        assert results[0].ravel().tolist() == predicted.tolist()


def estimator(path, **parameters):
    module, name = path.rsplit(".", 1)
    made = getattr(importlib.import_module(f"sklearn.{module}"), name)(**parameters)
    return made.set_params(random_state=0) if "random_state" in made.get_params() else made


def pipeline(*steps):
    from sklearn.pipeline import make_pipeline

    return make_pipeline(*steps)


def exported(trained, example, **options):
    from skl2onnx import to_onnx

    return to_onnx(trained, example[:1], target_opset={"": 18, "ai.onnx.ml": 3}, **options)


def cases(quick, slow):
    return [*quick, *(pytest.param(*case, marks=pytest.mark.slow) for case in slow)]


FEW = {"n_estimators": 10}
CLASSIFIERS = cases(
    [
        ("svm.SVC", {"probability": True}),
        ("ensemble.RandomForestClassifier", FEW),
        ("linear_model.LogisticRegression", {}),
    ],
    [
        *(("svm.SVC", {"kernel": kernel}) for kernel in ("linear", "poly", "rbf", "sigmoid")),
        ("svm.NuSVC", {"nu": 0.2, "probability": True}),
        ("svm.LinearSVC", {}),
        ("linear_model.RidgeClassifier", {}),
        ("linear_model.SGDClassifier", {"loss": "log_loss", "alpha": 0.1}),
        ("discriminant_analysis.LinearDiscriminantAnalysis", {}),
        ("tree.DecisionTreeClassifier", {}),
        ("ensemble.ExtraTreesClassifier", FEW),
        ("ensemble.GradientBoostingClassifier", FEW),
        ("ensemble.HistGradientBoostingClassifier", {"max_iter": 10}),
        ("ensemble.AdaBoostClassifier", FEW),
        ("ensemble.BaggingClassifier", {"n_estimators": 3}),
        ("calibration.CalibratedClassifierCV", {"cv": 2}),
        ("naive_bayes.GaussianNB", {}),
        ("neighbors.KNeighborsClassifier", {}),
        ("neural_network.MLPClassifier", {"max_iter": 20}),
    ],
)


@pytest.mark.parametrize("target", ["two classes", "four classes"])
@pytest.mark.parametrize(("path", "parameters"), CLASSIFIERS, ids=str)
def test_scikit_learn_classifiers(path, parameters, target):
    trained = estimator(path, **parameters).fit(X[TRAINING], TARGETS[target][TRAINING])
    assert_predicts(assert_export_agrees(exported(trained, X), {"X": X}), trained.predict(X))


REGRESSORS = cases(
    [("ensemble.GradientBoostingRegressor", FEW, "amounts"), ("svm.SVR", {}, "amounts")],
    [
        ("linear_model.Ridge", {}, "two amounts"),
        ("linear_model.Lasso", {"alpha": 0.1}, "amounts"),
        ("svm.LinearSVR", {}, "amounts"),
        ("svm.NuSVR", {"kernel": "poly"}, "amounts"),
        ("svm.OneClassSVM", {"tol": 0.1}, "amounts"),
        ("tree.DecisionTreeRegressor", {}, "two amounts"),
        ("ensemble.RandomForestRegressor", FEW, "two amounts"),
        ("ensemble.HistGradientBoostingRegressor", {"max_iter": 10}, "amounts"),
        ("ensemble.AdaBoostRegressor", FEW, "amounts"),
        ("ensemble.IsolationForest", FEW, "amounts"),
        ("neighbors.KNeighborsRegressor", {}, "amounts"),
    ],
)


@pytest.mark.parametrize(("path", "parameters", "target"), REGRESSORS, ids=str)
def test_scikit_learn_regressors(path, parameters, target):
    trained = estimator(path, **parameters).fit(X[TRAINING], TARGETS[target][TRAINING])
    x = X[TRAINING.stop :]
    assert_predicts(assert_export_agrees(exported(trained, X), {"X": x}), trained.predict(x))


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_iris_in_millimetres(dtype):
    from sklearn.datasets import load_iris

    x, y = load_iris(return_X_y=True)
    x = (x * 10).round().astype(dtype)
    trained = pipeline(estimator("preprocessing.StandardScaler"), estimator("linear_model.LogisticRegression")).fit(
        x, y
    )
    built = exported(trained, x, options={"zipmap": False})
    assert_predicts(assert_export_agrees(built, {"X": x}), trained.predict(x))


TRANSFORMERS = cases(
    [("impute.SimpleImputer", {}, HOLED)],
    [
        *((f"preprocessing.{name}Scaler", {}, X) for name in ("MinMax", "MaxAbs", "Robust")),
        *(("preprocessing.Normalizer", {"norm": norm}, abs(X)) for norm in ("l1", "l2", "max")),
        ("preprocessing.Binarizer", {"threshold": 0.5}, X),
        ("preprocessing.KBinsDiscretizer", {"encode": "onehot-dense"}, X),
        ("preprocessing.PolynomialFeatures", {}, X),
        ("preprocessing.OrdinalEncoder", {}, X.astype(np.int64)),
        ("preprocessing.OneHotEncoder", {"sparse_output": False, "drop": "first"}, X.astype(np.int64)),
        ("feature_selection.VarianceThreshold", {"threshold": 1.0}, X),
    ],
)


@pytest.mark.parametrize(("path", "parameters", "x"), TRANSFORMERS, ids=lambda x: x if isinstance(x, str) else "")
def test_scikit_learn_transformers(path, parameters, x):
    trained = estimator(path, **parameters).fit(x)
    assert_predicts(assert_export_agrees(exported(trained, x), {"X": x}), trained.transform(x).astype(float))


def test_a_table_of_numbers_and_words():
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType
    from sklearn.compose import make_column_transformer

    words = np.array([f"city {n:.0f}" for n in X[:, 4]], object)[:, None]
    table = np.hstack([HOLED[:, :4].astype(object), words])
    numbers = pipeline(estimator("impute.SimpleImputer"), estimator("preprocessing.StandardScaler"))
    cities = estimator("preprocessing.OneHotEncoder", handle_unknown="ignore")
    columns = make_column_transformer((numbers, [0, 1, 2, 3]), (cities, [4]))
    trained = pipeline(columns, estimator("linear_model.LogisticRegression")).fit(table, TARGETS["four classes"])
    types = [("numbers", FloatTensorType([None, 4])), ("city", StringTensorType([None, 1]))]
    words[0] = table[0, 4] = "nowhere"
    built = convert_sklearn(trained, initial_types=types, target_opset=18)
    assert_predicts(assert_export_agrees(built, {"numbers": HOLED[:, :4], "city": words}), trained.predict(table))


def test_a_dict_of_features():
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType

    records = [dict(zip("abcde"[at % 3 :], row)) for at, row in enumerate(X.tolist())]
    trained = pipeline(estimator("feature_extraction.DictVectorizer"), estimator("linear_model.Ridge"))
    types = [("X", DictionaryType(StringTensorType([1]), FloatTensorType([])))]
    built = convert_sklearn(trained.fit(records, AMOUNTS), initial_types=types, target_opset=18)
    with load(built) as session:
        for record in records[:3]:
            assert_predicts([*session.run({"X": record}).values()], trained.predict([record]))


@pytest.mark.parametrize("parameters", [{}, {"ngram_range": (1, 3)}, {"analyzer": "char"}], ids=str)
def test_a_classifier_of_texts(parameters):
    words = ["The", "cat", "dog", "sat", "ran", "on", "a", "MAT,", "far", "away.", "rain", "fell"]
    generator = np.random.default_rng(1)
    documents = np.array([" ".join(generator.choice(words, generator.integers(2, 9))) for _ in range(60)], object)
    vectoriser = estimator("feature_extraction.text.TfidfVectorizer", **parameters)
    trained = pipeline(vectoriser, estimator("linear_model.LogisticRegression"))
    trained.fit(documents, ["cat" in document for document in documents])
    built = exported(trained, documents.astype(str), options={id(vectoriser): {"locale": "C"}})
    assert_predicts(assert_export_agrees(built, {"X": documents}), trained.predict(documents))


def test_hashed_features():
    words = np.array([[f"w{n:.0f}", f"é{n * m:.1f}"] for n, m in X[:20, 3:]], object)
    trained = estimator("feature_extraction.FeatureHasher", n_features=8, input_type="string", dtype=np.float32)
    built = exported(trained.fit(words), words.astype(str))
    assert_predicts(assert_export_agrees(built, {"X": words}), trained.transform(words).toarray())


def boosted(convert, trained, target, **fitting):
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    trained.fit(HOLED[TRAINING], TARGETS[target][TRAINING], **fitting)
    built = getattr(onnxmltools, convert)(trained, initial_types=[("X", FloatTensorType([None, 5]))], target_opset=15)
    assert_predicts(assert_export_agrees(built, {"X": HOLED}), trained.predict(HOLED))


@pytest.mark.parametrize(
    ("kind", "parameters", "target"),
    cases(
        [("LGBMClassifier", {}, "four classes")],
        [
            ("LGBMClassifier", {}, "two classes"),
            ("LGBMRegressor", {}, "amounts"),
            ("LGBMRegressor", {"boosting_type": "dart"}, "amounts"),
            ("LGBMRegressor", {"objective": "poisson"}, "grades"),
        ],
    ),
    ids=str,
)
def test_lightgbm(kind, parameters, target):
    import lightgbm

    small = {"n_jobs": 1, "verbose": -1, "min_child_samples": 3, "min_data_per_group": 3, "cat_smooth": 1}
    boosted("convert_lightgbm", getattr(lightgbm, kind)(**FEW, **small, **parameters), target, categorical_feature=[4])


@pytest.mark.parametrize(
    ("kind", "parameters", "target"),
    cases(
        [("XGBClassifier", {}, "bits")],
        [
            ("XGBClassifier", {}, "grades"),
            ("XGBRFClassifier", {}, "bits"),
            ("XGBRegressor", {}, "amounts"),
            ("XGBRegressor", {"objective": "count:poisson"}, "grades"),
        ],
    ),
    ids=str,
)
def test_xgboost(kind, parameters, target):
    import xgboost

    boosted("convert_xgboost", getattr(xgboost, kind)(**FEW, n_jobs=1, **parameters), target)
