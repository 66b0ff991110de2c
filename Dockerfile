FROM python:3.11.13-slim-bookworm AS build

RUN python -m venv /opt/evenhand
ENV PATH=/opt/evenhand/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /build

# The dependencies first, in a layer that a change to the code leaves alone.
COPY pyproject.toml constraints.txt ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
    && pip install -c constraints.txt -r requirements.txt

# The real folders rather than the links to them, which a checkout on Windows does not have.
COPY README.md LICENSE ./
COPY src/evenhand/*.py src/evenhand/py.typed src/evenhand/
COPY agents src/evenhand/agents
COPY bandits src/evenhand/bandits
COPY cli src/evenhand/cli
COPY dashboards src/evenhand/dashboards
COPY experiments src/evenhand/experiments
COPY operations src/evenhand/operations
COPY replay src/evenhand/replay
COPY streams src/evenhand/streams
RUN pip install --no-deps .


FROM python:3.11.13-slim-bookworm

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home evenhand && install -d -o evenhand /cache /data
COPY --from=build /opt/evenhand /opt/evenhand
ENV PATH=/opt/evenhand/bin:$PATH PYTHONUNBUFFERED=1 EVENHAND_CACHE=/cache EVENHAND_DATA=/data
USER 10001
WORKDIR /data
ENTRYPOINT ["evenhand"]
CMD ["--help"]
