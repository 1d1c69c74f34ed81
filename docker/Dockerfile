# One image for the evaluator, the Prefect server and the MLflow server. Build it from the repository's root.
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv==0.14.0
# The running user cannot write beside the packages, so their bytecode is made here.
ENV UV_PROJECT_ENVIRONMENT=/opt/venv UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never UV_COMPILE_BYTECODE=1
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --extra sql --extra s3 --no-install-project
COPY . .
RUN uv sync --frozen --no-dev --extra sql --extra s3 --no-editable

FROM python:3.11-slim
# A new volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --create-home ope && install -d -o ope -g ope /project/.ope /artifacts /compiled
COPY --from=build /opt/venv /opt/venv
# Numba compiles each loop at its first use, for this processor. A volume here keeps them for the next container.
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 NUMBA_CACHE_DIR=/compiled
USER 10001
WORKDIR /project
# This compiles the loops that all logs need, so that a new container starts with them.
RUN python -c "import ope, polars; ope.evaluate(polars.DataFrame({'reward': [0, 1] * 50, 'propensity': 0.5, 'target': 0.6}))"
CMD ["ope", "serve"]
