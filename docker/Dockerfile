FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/replan && /opt/replan/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends socat && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home replan \
    && install -d -o replan -g replan -m 700 /var/lib/replan /workspace
COPY --from=build /opt/replan /opt/replan
ENV PATH=/opt/replan/bin:$PATH REPLAN_HOME=/var/lib/replan
USER 10001:10001
WORKDIR /workspace
CMD ["replan", "worker"]
