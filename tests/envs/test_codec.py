import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from sheeprl.envs.codec import Codec
from sheeprl.envs.codec.actions import ActionCodec
from sheeprl.errors import UserError
from tests.support import tiny
from tests.support.envs import BYTES


def codec_of(observation, *overrides, action=tiny.ACTIONS["discrete"]):
    return Codec.of(observation, action, tiny.config(*overrides))


def random_space(rng, depth=0):
    shape = tuple(rng.integers(1, 4, rng.integers(0, 3)).tolist())
    match rng.integers(7 if depth < 3 else 5):
        case 0:
            return Discrete(rng.integers(1, 6), start=rng.integers(-5, 5))
        case 1:
            return MultiDiscrete(rng.integers(1, 5, shape or 1), start=rng.integers(-3, 3, shape or 1))
        case 2:
            return MultiBinary(shape or 1)
        case 3:
            dtype = rng.choice([np.float16, np.float32, np.float64])
            low = rng.normal(0, 100, shape)
            bounds = (low, -np.inf), (low + rng.exponential(10, shape), np.inf)
            return Box(*(np.where(rng.random(shape) < 0.2, no, yes).astype(dtype) for yes, no in bounds), dtype=dtype)
        case 4:
            dtype = rng.choice([np.uint8, np.int8, np.int64])
            return Box(int(rng.integers(0, 9)), int(rng.integers(9, 127)), shape, dtype)
    parts = [random_space(rng, depth + 1) for _ in range(rng.integers(1, 4))]
    return Tuple(parts) if rng.random() < 0.5 else Dict({f"k.{i}/é": part for i, part in enumerate(parts)})


def test_generated_spaces_get_valid_actions_and_observations_of_the_declared_layout():
    rng, config = np.random.default_rng(0), tiny.config("env.action_bound=1")
    for seed in range(200):
        space = random_space(rng)
        space.seed(seed)
        codec = Codec.of(space, space, config)
        assert Codec.from_dict(codec.to_dict()) == codec
        size = codec.actions.size
        for action in (codec.actions.random(rng, None), rng.normal(0, 3, size), np.ones(size), np.full(size, np.nan)):
            assert space.contains(codec.actions.decode(action.astype(np.float32))), space
        for key, array in codec.encode(space.sample()).items():
            assert (array.dtype, array.shape) == codec.row_layout()[key]


def test_finite_bounds_are_reached_and_an_unbounded_side_reaches_as_far_as_it_is_told():
    codec = ActionCodec.of(Box(np.float32([-0.3, 2, -np.inf, -np.inf]), np.float32([7.1, np.inf, 5, np.inf])), 1)
    assert np.array_equal(codec.decode(-np.ones(4)), np.float32([-0.3, 2, 4, -1]))
    assert np.array_equal(codec.decode(np.ones(4)), np.float32([7.1, 3, 5, 1]))


def test_discrete_observations_are_one_hot_from_their_start():
    encoded = codec_of(Dict(a=Discrete(3, start=-1), b=MultiDiscrete([2, 2]))).encode({"a": 1, "b": [1, 0]})
    assert {key: value.tolist() for key, value in encoded.items()} == {"obs/a": [0, 0, 1], "obs/b": [0, 1, 1, 0]}


@pytest.mark.parametrize(
    ("axes", "shape", "channels"),
    [
        ("HWC", (40, 60, 3), 3),
        ("CHW", (3, 40, 60), 3),
        ("HW", (40, 60), 1),
        ("CHW", (4, 84, 84), 4),
        ("NHWC", (2, 16, 16, 3), 6),
    ],
)
def test_images_of_any_layout_come_out_upright_at_the_screen_size(axes, shape, channels):
    image = np.zeros(shape, np.uint8)
    np.moveaxis(image, axes.index("H"), 0)[: shape[axes.index("H")] // 2] = 200
    screen = codec_of(Box(shape=shape, **BYTES)).encode(image)["obs/rgb"]
    assert screen.shape == (32, 32, channels)
    assert np.all(screen[:16] == 200) and not screen[16:].any()


def test_grayscale_and_float_images():
    screen = codec_of(Box(0, 1, (32, 32, 3)), "env.grayscale=True").encode(np.full((32, 32, 3), [1, 0, 0]))["obs/rgb"]
    assert screen.shape == (32, 32, 1) and np.all(screen == 76)


@pytest.mark.parametrize("space", [Box(0, 1, (5, 5, 5), np.uint8), Box(0, 1, (8, 8, 6)), Box(shape=(7, 7, 3), **BYTES)])
def test_rank_alone_does_not_make_an_image_but_a_listed_key_does(space):
    value = space.sample()
    assert np.array_equal(codec_of(space).encode(value)["obs/state"], value.ravel())
    assert codec_of(space, "algo.cnn_keys.encoder=[grid]").encode(value)["obs/grid"].shape[:2] == (32, 32)


def test_once_keys_are_listed_only_those_are_used():
    space = Dict(rgb=tiny.IMAGE, arm=Dict(angle=tiny.VECTOR, speed=tiny.VECTOR), other=tiny.VECTOR)
    codec = codec_of(space, "algo.mlp_keys.encoder=[arm,rgb]", "algo.mlp_keys.decoder=[arm/speed]")
    assert [field.key for field in codec.vectors] == ["arm/angle", "arm/speed", "rgb"]
    assert (codec.images, codec.decoded) == ((), ("arm/speed",))
    assert codec_of(tiny.VECTOR, "algo.mlp_keys.encoder=[vector]").decoded == ("vector",)


def test_unreadable_parts_are_left_out_with_a_notice(caplog):
    space = Dict(
        words=spaces.Text(5), many=spaces.Sequence(Discrete(2)), net=spaces.Graph(tiny.VECTOR, None), x=Discrete(2)
    )
    assert codec_of(space).decoded == ("x",)
    assert all(name in caplog.text for name in ("words (Text)", "many (Sequence)", "net (Graph)"))


def test_a_mask_covers_choices_and_bits_and_an_empty_one_frees_its_choice():
    codec = codec_of(Dict(action_mask=MultiBinary(5)), action=Tuple([Discrete(3), MultiBinary(2)]))
    legal = codec.encode({"action_mask": [0, 1, 0, 0, 1]})["legal"]
    rng = np.random.default_rng(0)
    drawn = [codec.actions.decode(codec.actions.random(rng, legal)) for _ in range(30)]
    assert {(choice, *bits) for choice, bits in drawn} == {(1, 0, 0), (1, 0, 1)}
    assert codec.encode({"action_mask": np.zeros(5)})["legal"][:3].all()


@pytest.mark.parametrize(
    ("observation", "overrides", "message"),
    [
        (spaces.Text(4), [], "cannot read any part"),
        (Dict(a=tiny.VECTOR), ["algo.mlp_keys.encoder=[b]"], r"lists 'b'.*\['a'\]"),
        (Dict(a=tiny.VECTOR), ["algo.cnn_keys.encoder=[a]"], "cannot be read as an image"),
        (Dict(a=tiny.VECTOR), ["algo.cnn_keys.encoder=[]"], "No observation key is listed"),
        (Dict(a=tiny.VECTOR), ["env.action_mask_key=legal"], "not an observation key"),
        (Dict(action_mask=MultiBinary(2)), [], "has 2 entries.*3 classes"),
    ],
)
def test_spaces_and_keys_that_do_not_fit_are_refused(observation, overrides, message):
    with pytest.raises(UserError, match=message):
        codec_of(observation, *overrides)
