import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, it } from 'vitest';
import { packagePath } from '../../src/cli/package-root.ts';

const read = (path: string) => readFileSync(packagePath(path), 'utf8');
const folderOf = (path: string) => path.split('/')[0] ?? '';

it('imports only from the folders that architecture.md lists above its own', () => {
  const order = [...read('docs/architecture.md').matchAll(/^\| `src\/(\w+)`/gm)].map(([, folder]) => folder);
  const files = readdirSync(packagePath('src'), { recursive: true, encoding: 'utf8' }).filter((file) =>
    file.endsWith('.ts'),
  );
  expect(new Set(files.map(folderOf))).toEqual(new Set(order));

  const upwards = files.flatMap((file) =>
    [...read(`src/${file}`).matchAll(/(?:from |import\()'(\.[^']+)'/g)]
      .map(([, path = '']) => join(dirname(file), path))
      .filter((imported) => order.indexOf(folderOf(imported)) > order.indexOf(folderOf(file)))
      .map((imported) => `${file} imports ${imported}`),
  );
  expect(upwards).toEqual([]);
});
