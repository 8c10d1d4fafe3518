"""The locator's inner loops.

An edge is a row of x, y, the unit normal towards the brighter side, and the strength: the difference in grey between
one pixel ahead and one behind. A placement is x, y and a turn in radians, clockwise on screen. A `model` is a part's
edges about its middle, and `probes` are the rows that `probe` returns for them.
"""

import math

import numpy as np

from flawline.core.types import Array
from flawline.imaging.jit import compiled, inlined

TURNS = 32
"""The number of turns that the Hough transform tells apart; a power of two."""
CELL = 2
"""The side of a Hough cell, in pixels."""
_MIN_GAIN = 0.12
"""What is fainter than this share of the model's edge is noise, and not that edge."""
_MAX_CREDITED_GAIN = 1.2
"""An edge gains nothing by being stronger than this share of the model's, so a stronger neighbour does not lure."""
_DISTANCE_PENALTY = 0.15
"""Per square pixel: of several edges along a normal, the nearer is preferred."""
_MAX_CROSS_GRADIENT = 0.6
"""An edge whose grey changes along it by this share of its strength runs another way than the model's."""
_GAIN_CAP = 2.0
"""A highlight counts as at most this many times the model's strength."""
_MIN_SHARE_OF_USUAL_GAIN = 0.3
"""An edge that is fainter than this share of the others is not met."""
_MISSED_AT_PX = 2.2
"""An edge that lies this far from its place is not met. One that lies a pixel nearer is met in full."""
_SHIFT_STIFFNESS = 0.05
"""Resists a shift as this many edges would, so that straight edges alone still give a solution."""
_TUKEY_MARGIN_PX, _TUKEY_SHRINK, _MIN_TUKEY_PX = 1.5, 0.65, 1.2
"""Tukey's biweight starts this much wider than the search, and narrows by this factor a step, down to this width."""
_CONVERGED_PX = 0.03
"""Refinement ends with a step under this, times the square of the reach: a wide search is only a first guess."""


@compiled
def edge_pixels(image: Array, min_strength: float) -> Array:
    """Return the edges of a uint8 image that are at least this strong, one pixel thick, to a fraction of a pixel.

    The gradient is Scharr's, and edges are thinned by non-maximum suppression.
    """
    height, width = image.shape
    gradient_x = np.zeros((height, width), np.float32)
    gradient_y = np.zeros((height, width), np.float32)
    magnitude = np.zeros((height, width), np.float32)
    for y in range(1, height - 1):
        above, row, below = image[y - 1], image[y], image[y + 1]
        for x in range(width - 2):
            rising = np.float32(np.int32(above[x + 2]) - np.int32(below[x]))
            falling = np.float32(np.int32(below[x + 2]) - np.int32(above[x]))
            across = np.float32(10 * (np.int32(row[x + 2]) - np.int32(row[x])))
            down = np.float32(10 * (np.int32(below[x + 1]) - np.int32(above[x + 1])))
            gx = (np.float32(3) * (rising + falling) + across) / np.float32(16)
            gy = (np.float32(3) * (falling - rising) + down) / np.float32(16)
            gradient_x[y, x + 1], gradient_y[y, x + 1] = gx, gy
            magnitude[y, x + 1] = np.sqrt(gx * gx + gy * gy)
    edges = np.empty((int((magnitude >= min_strength).sum()), 5), np.float32)
    count = 0
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            strength = magnitude[y, x]
            if strength >= min_strength:
                nx, ny = gradient_x[y, x] / strength, gradient_y[y, x] / strength
                dx, dy = (1, 0) if abs(nx) > abs(ny) else (0, 1)
                behind, ahead = magnitude[y - dy, x - dx], magnitude[y + dy, x + dx]
                if strength > behind and strength >= ahead:
                    shift = 0.5 * (ahead - behind) / (2 * strength - ahead - behind)
                    edges[count, 0], edges[count, 1] = x + shift * dx, y + shift * dy
                    edges[count, 2], edges[count, 3] = nx, ny
                    edges[count, 4] = strength
                    count += 1
    return edges[:count]


@compiled
def votes(scene: Array, model: Array, width: int, height: int, margin: int) -> Array:
    """Return a (rows, columns, TURNS) generalised Hough transform. Each pair of edges fixes a turn, and one vote.

    `scene` holds the edges of an image of that size, beyond which the accumulator reaches by `margin` pixels.
    """
    accumulator = np.zeros(((height + 2 * margin) // CELL + 2, (width + 2 * margin) // CELL + 2, TURNS), np.int16)
    rows, columns, _ = accumulator.shape
    flat = accumulator.reshape(-1)
    along = (model[:, 0] * model[:, 2] + model[:, 1] * model[:, 3]) / np.float32(CELL)
    aside = (model[:, 1] * model[:, 2] - model[:, 0] * model[:, 3]) / np.float32(CELL)
    bins_per_radian = np.float32(TURNS / (2 * math.pi))
    model_headings = np.arctan2(model[:, 3], model[:, 2]) * bins_per_radian
    cells = np.empty(len(model), np.int32)
    for edge in scene:
        x, y = (edge[0] + np.float32(margin)) / np.float32(CELL), (edge[1] + np.float32(margin)) / np.float32(CELL)
        nx, ny = edge[2], edge[3]
        heading = np.float32(math.atan2(ny, nx)) * bins_per_radian + np.float32(2 * TURNS)
        for k in range(len(model)):
            column = min(max(np.int32(x - along[k] * nx + aside[k] * ny), np.int32(0)), np.int32(columns - 1))
            row = min(max(np.int32(y - along[k] * ny - aside[k] * nx), np.int32(0)), np.int32(rows - 1))
            cells[k] = (row * columns + column) * TURNS + (np.int32(heading - model_headings[k]) & (TURNS - 1))
        for cell in cells:
            flat[np.uint32(cell)] += 1
    return accumulator


@compiled
def peaks(accumulator: Array, min_votes: int, margin: int) -> Array:
    """Return rows of a placement and its votes, for each local maximum of the sums over 2x2x2 cells of `votes`."""
    rows, columns, _ = accumulator.shape
    sums = np.zeros_like(accumulator)
    line = np.empty((columns - 1) * TURNS, np.int16)
    flat = accumulator.reshape(rows, -1)
    for row in range(1, rows - 2):
        upper_left, upper_right = flat[row], flat[row, TURNS:]
        lower_left, lower_right = flat[row + 1], flat[row + 1, TURNS:]
        for k in range(len(line)):
            line[k] = upper_left[k] + upper_right[k] + lower_left[k] + lower_right[k]
        total = sums[row].reshape(-1)
        next_turn = line[1:]
        for k in range(len(next_turn)):
            total[k] = line[k] + next_turn[k]
        for column in range(columns - 1):
            total[column * TURNS + TURNS - 1] = line[column * TURNS + TURNS - 1] + line[column * TURNS]
    maxima = [(0.0, 0.0, 0.0, 0.0)]  # The first row only gives Numba the list's type.
    for cell in np.flatnonzero(sums >= min_votes):
        row, column, turn = cell // (columns * TURNS), cell // TURNS % columns, cell % TURNS
        count = sums[row, column, turn]
        is_maximum = 0 < column < columns - 2
        for k in range(27 if is_maximum else 0):
            neighbour = sums[row + k // 9 - 1, column + k // 3 % 3 - 1, (turn + k % 3 - 1) % TURNS]
            # Of the 27 cells, number 13 is this one. A tie goes to the earlier cell.
            if neighbour > count or (neighbour == count and k < 13):
                is_maximum = False
                break
        if is_maximum:
            x, y = (column + 1.0) * CELL - margin, (row + 1.0) * CELL - margin
            maxima.append((x, y, (turn + 1) * 2 * math.pi / TURNS, float(count)))
    return np.array(maxima)[1:]


@inlined
def _bilinear(image: Array, x: float, y: float) -> float:
    x, y = min(max(x, 0.0), image.shape[1] - 1.001), min(max(y, 0.0), image.shape[0] - 1.001)
    column, row = np.uint32(x), np.uint32(y)
    right, down = x - column, y - row
    upper = image[row, column] * (1 - right) + image[row, column + 1] * right
    lower = image[row + 1, column] * (1 - right) + image[row + 1, column + 1] * right
    return upper + (lower - upper) * down


@compiled
def probe(image: Array, model: Array, placement: Array, reach: int) -> Array:
    """Look up to `reach` pixels along each placed edge's normal for an edge that runs the same way.

    Return rows of the edge's x and y in the image, the distance to what was found, and its gain: its strength as a
    share of the model's, 0 if there is none, and -1 outside the image.
    """
    probes = np.zeros((len(model), 4))
    profile = np.empty(2 * reach + 5)
    cos, sin = math.cos(placement[2]), math.sin(placement[2])
    for k in range(len(model)):
        x = placement[0] + cos * model[k, 0] - sin * model[k, 1]
        y = placement[1] + sin * model[k, 0] + cos * model[k, 1]
        nx, ny = cos * model[k, 2] - sin * model[k, 3], sin * model[k, 2] + cos * model[k, 3]
        probes[k, 0], probes[k, 1] = x, y
        if not (0 <= x <= image.shape[1] - 1 and 0 <= y <= image.shape[0] - 1):
            probes[k, 3] = -1
            continue
        for step in range(len(profile)):
            profile[step] = _bilinear(image, x + (step - reach - 2) * nx, y + (step - reach - 2) * ny)
        best_merit = distance = strength = 0.0
        for step in range(2, len(profile) - 2):
            behind = profile[step] - profile[step - 2]
            slope = profile[step + 1] - profile[step - 1]
            ahead = profile[step + 2] - profile[step]
            merit = min(slope, _MAX_CREDITED_GAIN * model[k, 4]) / (1 + _DISTANCE_PENALTY * (step - reach - 2) ** 2)
            if slope > behind and slope >= ahead and merit > best_merit:
                best_merit = merit
                strength = slope
                distance = step - reach - 2 + 0.5 * (ahead - behind) / (2 * slope - ahead - behind)
        x, y = x + distance * nx, y + distance * ny
        if strength > _MIN_GAIN * model[k, 4]:
            cross_gradient = abs(_bilinear(image, x - ny, y + nx) - _bilinear(image, x + ny, y - nx))
            if cross_gradient < _MAX_CROSS_GRADIENT * strength:
                probes[k, 2] = distance
                probes[k, 3] = strength / model[k, 4]
    return probes


@compiled
def usual_gain(probes: Array) -> float:
    """Return the strength of the better half of the edges found, as a share of the model's."""
    total = squares = 1e-9
    for gain in probes[:, 3]:
        capped = min(max(gain, 0.0), _GAIN_CAP)
        total += capped
        squares += capped**2
    return squares / total


@compiled
def agreement(probes: Array) -> Array:
    """Return for each edge from 0 to 1 how well it was met: near, and not much fainter than the others."""
    min_gain = _MIN_SHARE_OF_USUAL_GAIN * usual_gain(probes)
    met = np.zeros(len(probes))
    for k in range(len(probes)):
        if probes[k, 3] > min_gain:
            met[k] = min(max(_MISSED_AT_PX - abs(probes[k, 2]), 0.0), 1.0)
    return met


@compiled
def refine(image: Array, model: Array, start: Array, reach: int, rounds: int, stiffness: float) -> Array:
    """Return the placement that puts the model's edges on the image's, by up to `rounds` robust Gauss-Newton steps.

    `stiffness` resists turning as that many edges would, since a round part's edges do not settle the turn.
    """
    placement = start[:3].copy()
    radius = math.sqrt((model[:, 0] ** 2 + model[:, 1] ** 2).mean()) + 1e-6
    lever = (model[:, 0] * model[:, 3] - model[:, 1] * model[:, 2]) / radius
    for _ in range(rounds):
        probes = probe(image, model, placement, reach)
        min_gain = _MIN_SHARE_OF_USUAL_GAIN * usual_gain(probes)
        tukey_width = reach + _TUKEY_MARGIN_PX
        # Each edge asks that a * u + b * v + c * w = d: a shift u, v in the model's frame, and an arc w at `radius`.
        u = v = w = 0.0
        for _ in range(3):
            aa = bb = _SHIFT_STIFFNESS
            cc = stiffness
            ab = ac = bc = ad = bd = cd = 0.0
            for k in range(len(model)):
                a, b, c, d = model[k, 2], model[k, 3], lever[k], probes[k, 2]
                residual = (d - a * u - b * v - c * w) / tukey_width
                weight = (1 - residual * residual) ** 2 if probes[k, 3] > min_gain and abs(residual) < 1 else 0.0
                aa, bb, cc = aa + weight * a * a, bb + weight * b * b, cc + weight * c * c
                ab, ac, bc = ab + weight * a * b, ac + weight * a * c, bc + weight * b * c
                ad, bd, cd = ad + weight * a * d, bd + weight * b * d, cd + weight * c * d
            # Cramer's rule: LAPACK would cost more to call than the sums above.
            cofactor_aa, cofactor_ab, cofactor_ac = bb * cc - bc * bc, ac * bc - ab * cc, ab * bc - ac * bb
            cofactor_bb, cofactor_bc, cofactor_cc = aa * cc - ac * ac, ab * ac - aa * bc, aa * bb - ab * ab
            determinant = aa * cofactor_aa + ab * cofactor_ab + ac * cofactor_ac
            u = (cofactor_aa * ad + cofactor_ab * bd + cofactor_ac * cd) / determinant
            v = (cofactor_ab * ad + cofactor_bb * bd + cofactor_bc * cd) / determinant
            w = (cofactor_ac * ad + cofactor_bc * bd + cofactor_cc * cd) / determinant
            tukey_width = max(_TUKEY_SHRINK * tukey_width, _MIN_TUKEY_PX)
        cos, sin = math.cos(placement[2]), math.sin(placement[2])
        placement[0] += cos * u - sin * v
        placement[1] += sin * u + cos * v
        placement[2] += w / radius
        if abs(u) + abs(v) + abs(w) < _CONVERGED_PX * reach * reach:
            break
    return placement


@compiled
def refine_all(image: Array, model: Array, starts: Array, reach: int, rounds: int, stiffness: float) -> Array:
    """Return rows of each start's placement after `refine`, and the share of the model's edges that it meets."""
    rows = np.empty((len(starts), 4))
    for k in range(len(starts)):
        placement = refine(image, model, starts[k], reach, rounds, stiffness)
        rows[k, 0], rows[k, 1], rows[k, 2] = placement[0], placement[1], placement[2]
        rows[k, 3] = agreement(probe(image, model, placement, 1)).mean()
    return rows


@compiled
def claim(image: Array, model: Array, placement: Array, taken: Array, min_score: float) -> float:
    """Return the share of the model's edges met where no pixel is `taken`, and take them if it reaches `min_score`."""
    probes = probe(image, model, placement, 2)
    met = agreement(probes)
    score = 0.0
    for k in range(len(model)):
        if met[k] > 0 and not taken[int(probes[k, 1] + 0.5), int(probes[k, 0] + 0.5)]:
            score += met[k] / len(model)
    if score >= min_score:
        for k in range(len(model)):
            if met[k] > 0:
                row, column = int(probes[k, 1] + 0.5), int(probes[k, 0] + 0.5)
                taken[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = True
    return score
