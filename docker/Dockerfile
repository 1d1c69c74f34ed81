# One image for the evaluator, the Prefect server and the MLflow server. Build it from the repository's root.
FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv==0.14.0
ENV UV_PROJECT_ENVIRONMENT=/opt/venv UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --extra sql --extra s3 --no-install-project
COPY . .
RUN uv sync --frozen --no-dev --extra sql --extra s3 --no-editable

FROM python:3.11-slim
# A new volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --create-home ope && install -d -o ope -g ope /project/.ope /artifacts
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /project
CMD ["ope", "serve"]
