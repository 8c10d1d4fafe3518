"""The locator's inner loops.

An edge is a row of x, y, the unit normal towards the brighter side, and the strength: the difference in grey between
one pixel ahead and one behind. A placement is x, y and a turn in radians, clockwise on screen.
"""

import math

import numpy as np

from flawline.core.types import Array
from flawline.imaging.jit import compiled, inlined

TURNS = 32
CELL = 2
_LEAST_GAIN = 0.12


@compiled
def edge_pixels(image: Array, least: float) -> Array:
    """Return the edges of a uint8 image that are at least this strong, one pixel thick, to a fraction of a pixel."""
    height, width = image.shape
    across, down, size = (
        np.zeros((height, width), np.float32),
        np.zeros((height, width), np.float32),
        np.zeros((height, width), np.float32),
    )
    for y in range(1, height - 1):
        above, row, below = image[y - 1], image[y], image[y + 1]
        for x in range(width - 2):
            rising = np.float32(np.int32(above[x + 2]) - np.int32(below[x]))
            falling = np.float32(np.int32(below[x + 2]) - np.int32(above[x]))
            gx = (
                np.float32(3) * (rising + falling) + np.float32(10 * (np.int32(row[x + 2]) - np.int32(row[x])))
            ) / np.float32(16)
            gy = (
                np.float32(3) * (falling - rising) + np.float32(10 * (np.int32(below[x + 1]) - np.int32(above[x + 1])))
            ) / np.float32(16)
            across[y, x + 1], down[y, x + 1], size[y, x + 1] = gx, gy, np.sqrt(gx * gx + gy * gy)
    edges, count = np.empty((int((size >= least).sum()), 5), np.float32), 0
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            own = size[y, x]
            if own >= least:
                nx, ny = across[y, x] / own, down[y, x] / own
                dx, dy = (1, 0) if abs(nx) > abs(ny) else (0, 1)
                behind, ahead = size[y - dy, x - dx], size[y + dy, x + dx]
                if own > behind and own >= ahead:
                    shift = 0.5 * (ahead - behind) / (2 * own - ahead - behind)
                    edges[count, 0], edges[count, 1] = x + shift * dx, y + shift * dy
                    edges[count, 2], edges[count, 3], edges[count, 4] = nx, ny, own
                    count += 1
    return edges[:count]


@compiled
def votes(scene: Array, model: Array, width: int, height: int, margin: int) -> Array:
    """Return a (rows, columns, TURNS) generalised Hough transform. Each pair of edges fixes a turn, and one vote."""
    tally = np.zeros(((height + 2 * margin) // CELL + 2, (width + 2 * margin) // CELL + 2, TURNS), np.int16)
    flat, (rows, columns, _) = tally.reshape(-1), tally.shape
    along = (model[:, 0] * model[:, 2] + model[:, 1] * model[:, 3]) / np.float32(CELL)
    aside = (model[:, 1] * model[:, 2] - model[:, 0] * model[:, 3]) / np.float32(CELL)
    unit = np.float32(TURNS / (2 * math.pi))
    heading = np.arctan2(model[:, 3], model[:, 2]) * unit
    places = np.empty(len(model), np.int32)
    for edge in scene:
        x, y = (edge[0] + np.float32(margin)) / np.float32(CELL), (edge[1] + np.float32(margin)) / np.float32(CELL)
        nx, ny = edge[2], edge[3]
        own = np.float32(math.atan2(ny, nx)) * unit + np.float32(2 * TURNS)
        for k in range(len(model)):
            column = min(max(np.int32(x - along[k] * nx + aside[k] * ny), np.int32(0)), np.int32(columns - 1))
            row = min(max(np.int32(y - along[k] * ny - aside[k] * nx), np.int32(0)), np.int32(rows - 1))
            places[k] = (row * columns + column) * TURNS + (np.int32(own - heading[k]) & (TURNS - 1))
        for place in places:
            flat[np.uint32(place)] += 1
    return tally


@compiled
def peaks(tally: Array, least: int, margin: int) -> Array:
    """Return rows of a placement and its votes, for each local maximum of the sums over 2x2x2 cells."""
    rows, columns, _ = tally.shape
    sums, line = np.zeros_like(tally), np.empty((columns - 1) * TURNS, np.int16)
    flat, found = tally.reshape(rows, -1), [(0.0, 0.0, 0.0, 0.0)]
    for row in range(1, rows - 2):
        first, second, third, fourth = flat[row], flat[row, TURNS:], flat[row + 1], flat[row + 1, TURNS:]
        for k in range(len(line)):
            line[k] = first[k] + second[k] + third[k] + fourth[k]
        total, following = sums[row].reshape(-1), line[1:]
        for k in range(len(following)):
            total[k] = line[k] + following[k]
        for column in range(columns - 1):
            total[column * TURNS + TURNS - 1] = line[column * TURNS + TURNS - 1] + line[column * TURNS]
    for place in np.flatnonzero(sums >= least):
        row, column, turn = place // (columns * TURNS), place // TURNS % columns, place % TURNS
        own, best = sums[row, column, turn], 0 < column < columns - 2
        for k in range(27 if best else 0):
            other = sums[row + k // 9 - 1, column + k // 3 % 3 - 1, (turn + k % 3 - 1) % TURNS]
            if other > own or (other == own and k < 13):
                best = False
                break
        if best:
            x, y = (column + 1.0) * CELL - margin, (row + 1.0) * CELL - margin
            found.append((x, y, (turn + 1) * 2 * math.pi / TURNS, float(own)))
    return np.array(found)[1:]


@inlined
def _grey(image: Array, x: float, y: float) -> float:
    x, y = min(max(x, 0.0), image.shape[1] - 1.001), min(max(y, 0.0), image.shape[0] - 1.001)
    column, row = np.uint32(x), np.uint32(y)
    right, down = x - column, y - row
    upper = image[row, column] * (1 - right) + image[row, column + 1] * right
    lower = image[row + 1, column] * (1 - right) + image[row + 1, column + 1] * right
    return upper + (lower - upper) * down


@compiled
def probe(image: Array, model: Array, placement: Array, reach: int) -> Array:
    """Look up to `reach` pixels along each placed edge's normal for an edge that runs the same way.

    Return rows of the edge's x and y in the image, the distance to what was found, and its strength as a share of
    the model's: 0 if there is none, and -1 outside the image.
    """
    found, line = np.zeros((len(model), 4)), np.empty(2 * reach + 5)
    cos, sin = math.cos(placement[2]), math.sin(placement[2])
    for k in range(len(model)):
        x, y = (
            placement[0] + cos * model[k, 0] - sin * model[k, 1],
            placement[1] + sin * model[k, 0] + cos * model[k, 1],
        )
        nx, ny = cos * model[k, 2] - sin * model[k, 3], sin * model[k, 2] + cos * model[k, 3]
        found[k, 0], found[k, 1] = x, y
        if not (0 <= x <= image.shape[1] - 1 and 0 <= y <= image.shape[0] - 1):
            found[k, 3] = -1
            continue
        for step in range(len(line)):
            line[step] = _grey(image, x + (step - reach - 2) * nx, y + (step - reach - 2) * ny)
        best = distance = strength = 0.0
        for step in range(2, len(line) - 2):
            behind, own, ahead = (
                line[step] - line[step - 2],
                line[step + 1] - line[step - 1],
                line[step + 2] - line[step],
            )
            merit = min(own, 1.2 * model[k, 4]) / (1 + 0.15 * (step - reach - 2) ** 2)
            if own > behind and own >= ahead and merit > best:
                best, strength = merit, own
                distance = step - reach - 2 + 0.5 * (ahead - behind) / (2 * own - ahead - behind)
        x, y = x + distance * nx, y + distance * ny
        if (
            strength > _LEAST_GAIN * model[k, 4]
            and abs(_grey(image, x - ny, y + nx) - _grey(image, x + ny, y - nx)) < 0.6 * strength
        ):
            found[k, 2], found[k, 3] = distance, strength / model[k, 4]
    return found


@compiled
def usual_gain(found: Array) -> float:
    """Return the strength of the better half of the edges found, as a share of the model's."""
    total = squares = 1e-9
    for gain in found[:, 3]:
        total, squares = total + min(max(gain, 0.0), 2.0), squares + min(max(gain, 0.0), 2.0) ** 2
    return squares / total


@compiled
def agreement(found: Array) -> Array:
    """Return for each edge from 0 to 1 how well it was met: near, and not much fainter than the others."""
    least, met = 0.3 * usual_gain(found), np.zeros(len(found))
    for k in range(len(found)):
        if found[k, 3] > least:
            met[k] = min(max(2.2 - abs(found[k, 2]), 0.0), 1.0)
    return met


@compiled
def refine(image: Array, model: Array, start: Array, reach: int, rounds: int, stiffness: float) -> Array:
    """Return the placement that puts the model's edges on the image's, by robust Gauss-Newton steps.

    `stiffness` resists turning, which a round part's edges do not settle.
    """
    placement, radius = start[:3].copy(), math.sqrt((model[:, 0] ** 2 + model[:, 1] ** 2).mean()) + 1e-6
    lever = (model[:, 0] * model[:, 3] - model[:, 1] * model[:, 2]) / radius
    for _ in range(rounds):
        found = probe(image, model, placement, reach)
        least, u, v, w, spread = 0.3 * usual_gain(found), 0.0, 0.0, 0.0, reach + 1.5
        for _ in range(3):
            aa, bb, cc, ab, ac, bc, ad, bd, cd = 0.05, 0.05, stiffness, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
            for k in range(len(model)):
                a, b, c, d = model[k, 2], model[k, 3], lever[k], found[k, 2]
                left = (d - a * u - b * v - c * w) / spread
                weight = (1 - left * left) ** 2 if found[k, 3] > least and abs(left) < 1 else 0.0
                aa, bb, cc = aa + weight * a * a, bb + weight * b * b, cc + weight * c * c
                ab, ac, bc = ab + weight * a * b, ac + weight * a * c, bc + weight * b * c
                ad, bd, cd = ad + weight * a * d, bd + weight * b * d, cd + weight * c * d
            # Cramer's rule: LAPACK would cost more to call than the sums above.
            ma, mb, mc = bb * cc - bc * bc, ac * bc - ab * cc, ab * bc - ac * bb
            whole, md = aa * ma + ab * mb + ac * mc, ab * ac - aa * bc
            u = (ma * ad + mb * bd + mc * cd) / whole
            v = (mb * ad + (aa * cc - ac * ac) * bd + md * cd) / whole
            w = (mc * ad + md * bd + (aa * bb - ab * ab) * cd) / whole
            spread = max(0.65 * spread, 1.2)
        cos, sin = math.cos(placement[2]), math.sin(placement[2])
        placement[0] += cos * u - sin * v
        placement[1] += sin * u + cos * v
        placement[2] += w / radius
        if abs(u) + abs(v) + abs(w) < 0.03 * reach * reach:
            break
    return placement


@compiled
def refine_all(image: Array, model: Array, starts: Array, reach: int, rounds: int, stiffness: float) -> Array:
    """Return rows of each refined placement and the share of the model's edges that it meets."""
    rows = np.empty((len(starts), 4))
    for k in range(len(starts)):
        placement = refine(image, model, starts[k], reach, rounds, stiffness)
        rows[k, 0], rows[k, 1], rows[k, 2] = placement[0], placement[1], placement[2]
        rows[k, 3] = agreement(probe(image, model, placement, 1)).mean()
    return rows


@compiled
def claim(image: Array, model: Array, placement: Array, taken: Array, least: float) -> float:
    """Return the share of the model's edges met where none is `taken`, and take them if it is at least `least`."""
    found = probe(image, model, placement, 2)
    met, total = agreement(found), 0.0
    for k in range(len(model)):
        if met[k] > 0 and not taken[int(found[k, 1] + 0.5), int(found[k, 0] + 0.5)]:
            total += met[k] / len(model)
    for k in range(len(model) if total >= least else 0):
        if met[k] > 0:
            row, column = int(found[k, 1] + 0.5), int(found[k, 0] + 0.5)
            taken[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = True
    return total
