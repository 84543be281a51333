"""Small dense matrices, stored by rows."""

from ruvcheck.core.arrays import Floats


def copy(source: Floats, target: Floats, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


def fill(target: Floats, value: float, count: int) -> None:
    for i in range(count):
        target[i] = value


def dot(a: Floats, b: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


def multiply(a: Floats, b: Floats, product: Floats, n: int) -> None:
    for i in range(n):
        for j in range(n):
            total = 0.0
            for k in range(n):
                total += a[i * n + k] * b[k * n + j]
            product[i * n + j] = total


def factorise(matrix: Floats, pivot: Floats, n: int) -> None:
    """LU in place, with partial pivoting."""
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            if abs(matrix[i * n + k]) > abs(matrix[best * n + k]):
                best = i
        pivot[k] = best
        for j in range(k, n):
            matrix[k * n + j], matrix[best * n + j] = matrix[best * n + j], matrix[k * n + j]
        for i in range(k + 1, n):
            matrix[i * n + k] /= matrix[k * n + k]
            for j in range(k + 1, n):
                matrix[i * n + j] -= matrix[i * n + k] * matrix[k * n + j]


def solve(matrix: Floats, pivot: Floats, x: Floats, n: int) -> None:
    """Solves in place with the result of `factorise`."""
    for k in range(n):
        other = int(pivot[k])
        x[k], x[other] = x[other], x[k]
        for i in range(k + 1, n):
            x[i] -= matrix[i * n + k] * x[k]
    for back in range(n):
        k = n - 1 - back
        x[k] = (x[k] - dot(matrix[k * n + k + 1 :], x[k + 1 :], back)) / matrix[k * n + k]
