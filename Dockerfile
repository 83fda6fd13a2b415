FROM node:22-alpine AS build
WORKDIR /app
COPY package.json package-lock.json ./
# Scripts are off, since `prepare` would build before the sources are here.
RUN npm ci --include=dev --ignore-scripts
COPY tsconfig.json ./
COPY src src
COPY workers workers
RUN npx tsc --declaration false --incremental false --tsBuildInfoFile null
RUN npx vite build src/console
RUN npm ci --omit=dev --ignore-scripts

FROM node:22-alpine
WORKDIR /app
COPY LICENSE package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
# A volume mounted here takes this owner, so that it can hold the spool.
RUN install -d -o node -g node /var/lib/pgfan
ENV NODE_ENV=production PGFAN_HTTP_HOST=0.0.0.0 PGFAN_HTTP_PORT=7432
# The user `node`, by number: Kubernetes cannot tell that a name is not root.
USER 1000:1000
EXPOSE 7432
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
  CMD ["node", "-e", "fetch('http://127.0.0.1:' + process.env.PGFAN_HTTP_PORT + '/readyz').then((answer) => process.exit(answer.ok ? 0 : 1), () => process.exit(1))"]
# No shell and no npm in between, so signals reach pgfan.
ENTRYPOINT ["node", "/app/dist/src/cli/main.js"]
CMD ["serve", "--config", "/etc/pgfan/pgfan.yaml"]
