/** Each table of the reference lists all that exists, and nothing else. */

import type { CommandUnknownOpts } from '@commander-js/extra-typings';
import * as v from 'valibot';
import { describe, expect, it } from 'vitest';
import { BGP_PEERS_MAX, HOSTS_MAX, POOL_ENTRIES_MAX } from '../../src/core/config.ts';
import { LISTENERS_MAX, SERVICE_PORTS_MAX, SOURCE_RANGES_MAX } from '../../src/core/limits.ts';
import { ANNOTATIONS, CONDITIONS, SERVICE_FINALIZER, WATCH_ENDPOINTS_LABEL } from '../../src/core/names.ts';
import { ServiceSchema } from '../../src/core/objects/service.ts';
import { NO_TARGETS } from '../../src/core/plan/index.ts';
import { readRequest } from '../../src/core/request.ts';
import { remoteControllers } from '../../src/hosts/remote-controllers.ts';
import { createApp } from '../../src/http/app.ts';
import { BODY_MIB_MAX } from '../../src/updater/requests.ts';
import type { Json } from '../support/kube-api.ts';
import { captures, codeIn, filesIn, read, rowsUnder } from './pages.ts';
import { COMMANDS, SCHEMAS } from './product.ts';

const reference = read('docs/reference.md');

const sorted = (names: string[]) => [...new Set(names)].sort();
const listed = (...headings: string[]) =>
  sorted(headings.flatMap((heading) => rowsUnder(reference, heading)).flatMap(([first = '']) => codeIn(first)));
const sourceIn = (...folders: string[]) => folders.flatMap((folder) => filesIn(folder, /\.ts$/).map(read)).join('\n');

/** Kubernetes' own shapes, and routes, are described in one row. */
const WHOLE = /\.(conditions|selector|nodeSelector|routes|mainRoutes)$/;

function fieldsOf(schema: Json, path: string): string[] {
  if (WHOLE.test(path)) return [];
  if (schema.items) return fieldsOf(schema.items, `${path}[]`);
  return Object.entries(schema.properties ?? {}).flatMap(([name, field]) => [
    `${path}.${name}`,
    ...fieldsOf(field, `${path}.${name}`),
  ]);
}

function pathsOf(command: CommandUnknownOpts): string[] {
  const inner = command.commands.flatMap(pathsOf);
  return inner.length > 0 ? inner.map((path) => `${command.name()} ${path}`) : [command.name()];
}

describe('the reference', () => {
  it.each(['LoadBalancerConfig', 'Subnet', 'LoadBalancer'])('has the fields of a %s', (kind) => {
    const { spec, status } = SCHEMAS.get(kind).properties;
    expect(listed(kind)).toEqual(sorted([...fieldsOf(spec, 'spec'), ...fieldsOf(status, 'status')]));
  });

  it('has the annotations, the finalizer and the label', () => {
    expect(listed('Annotations')).toEqual(sorted(Object.values(ANNOTATIONS)));
    const written = rowsUnder(reference, 'What kitelb writes').flat().flatMap(codeIn);
    expect(written).toEqual(expect.arrayContaining([SERVICE_FINALIZER, WATCH_ENDPOINTS_LABEL]));
  });

  it('has the conditions', () => {
    expect(listed('Conditions')).toEqual(sorted(Object.values(CONDITIONS)));
  });

  it('has the reasons of conditions and Events', () => {
    const expressions = [
      ...captures(
        sourceIn('src/core', 'src/controller', 'src/runtime'),
        /(?:\breason: |concession\??: |\.halt\(\s*)([^,;}\n]*)/g,
      ),
      ...captures(sourceIn('src/core/plan'), /^(?:export )?const [A-Z_]+ = ('\w+');$/gm),
    ];
    const reasons = expressions.flatMap((expression) => captures(expression, /'([A-Z][a-z][A-Za-z]*)'/g));
    expect(listed('Reasons', 'Events')).toEqual(sorted(reasons));
  });

  it('has the reasons that an Event carries as its own', () => {
    const statusSource = sourceIn('src/core/status');
    const fixed = captures(statusSource, /'(?:Normal|Warning)',\s+reason: '(\w+)'/g);
    const passedOn = captures(captures(statusSource, /const OWN_REASONS = \[([^\]]*)\]/g).join(), /'(\w+)'/g);
    expect(listed('Events')).toEqual(sorted([...fixed, ...passedOn, NO_TARGETS]));
  });

  it("has the controller's routes", () => {
    const unused: Json = () => {};
    const host: Json = remoteControllers(unused, unused);
    const routes = createApp(host)
      .routes.filter(({ method }) => method !== 'ALL')
      .flatMap(({ method, path }) => {
        const choice = /:\w+\{([\w|]+)\}/.exec(path);
        const paths = choice?.[1]?.split('|').map((word) => path.replace(choice[0], word)) ?? [path];
        return paths.map((text) => `${method} ${text.replace(/:(\w+)(\{.*\})?/g, (_, name) => name.toUpperCase())}`);
      });
    expect(listed("The controller's routes")).toEqual(sorted(routes));
  });

  it('has the variables, secrets and bindings', () => {
    expect(listed('Variables and secrets')).toEqual(sorted(captures(sourceIn('src'), /\b(KITELB_[A-Z_]*[A-Z])\b/g)));
    const bindings = captures(
      read('src/hosts/cloudflare/env.ts'),
      /^ {2}(\w+)\??: (?:DurableObjectNamespace|KVNamespace|Fetcher)/gm,
    );
    expect(listed('Bindings')).toEqual(sorted(bindings));
  });

  it('has the commands', () => {
    expect(listed('Commands')).toEqual(sorted(COMMANDS.flatMap(pathsOf).map((path) => `kitelb ${path}`)));
  });

  it.each([
    ['Ports of a Service', SERVICE_PORTS_MAX],
    ['Source ranges of a Service', SOURCE_RANGES_MAX],
    ['Listeners of a Service', LISTENERS_MAX],
    ['BGP peers of a config', BGP_PEERS_MAX],
    ['Hosts of a config or Subnet', HOSTS_MAX],
    ['Entries of a pool', POOL_ENTRIES_MAX],
    ['The body of a call to an updater', BODY_MIB_MAX],
  ])('has the limit on: %s', (input, limit) => {
    const [, stated = ''] = rowsUnder(reference, 'Limits').find(([first]) => first === input) ?? [];
    expect(Number.parseInt(stated.replaceAll(',', ''), 10)).toBe(limit);
  });

  it('gives examples of annotations that can be read', () => {
    const rows = rowsUnder(reference, 'Annotations').slice(2);
    const annotations = Object.fromEntries(
      rows.map(([name = '', example = '']) => [...codeIn(name), ...codeIn(example)]),
    );
    const ports = [
      { name: 'http', port: 80 },
      { name: 'https', port: 443 },
    ];
    const service = v.parse(ServiceSchema, {
      metadata: { name: 'web', namespace: 'default', uid: '1', annotations },
      spec: { ports },
    });
    expect(readRequest(service)).toMatchObject({ mistakes: [], idleTimeoutSeconds: 5400 });
  });
});
