import { closeSync, fsync, mkdirSync, openSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import * as v from 'valibot';
import { errorCode } from '../protocol/log.ts';

export function readIfPresent(path: string): string | undefined {
  try {
    return readFileSync(path, 'utf8');
  } catch (error) {
    if (errorCode(error) === 'ENOENT') return undefined;
    throw error;
  }
}

/** Hidden, so that no `include` with a wildcard picks it up. */
function draftOf(path: string): string {
  return join(dirname(path), `.${basename(path)}.tmp`);
}

/** Readers see the old text or the new one. For files that can be made again from the stored state. */
export function writeAtomically(path: string, text: string): void {
  writeFileSync(draftOf(path), text);
  renameSync(draftOf(path), path);
}

/** Returns whether it wrote. */
export function writeIfChanged(path: string, text: string): boolean {
  if (readIfPresent(path) === text) return false;
  writeAtomically(path, text);
  return true;
}

/** What the next updater would like to know, but can do without: a bad disk or a damaged file must stop nothing. */
export class NoteFile<Note> {
  constructor(
    private readonly path: string,
    private readonly schema: v.GenericSchema<unknown, Note>,
  ) {}

  read(): Note | undefined {
    const result = v.safeParse(v.pipe(v.string(), v.parseJson(), this.schema), readIfPresent(this.path));
    return result.success ? result.output : undefined;
  }

  write(note: Note): void {
    writeIfPossible(this.path, JSON.stringify(note));
  }
}

/** For a file that the updater can do without. The store reports a disk that cannot be written. */
export function writeIfPossible(path: string, text: string): void {
  ifPossible(() => writeIfChanged(path, text));
}

export function makeFolderIfPossible(path: string): void {
  ifPossible(() => mkdirSync(path, { recursive: true }));
}

export function ifPossible(write: () => unknown): void {
  try {
    write();
  } catch (error) {
    if (errorCode(error) === undefined) throw error;
  }
}

/** Atomic too, and on the disk when it resolves. Only the waits for the disk are worth a turn in the thread pool. */
export async function writeDurably(path: string, text: string): Promise<void> {
  try {
    writeFileSync(draftOf(path), text, { mode: 0o600 });
    await flush(draftOf(path));
  } catch (error) {
    rmSync(draftOf(path), { force: true });
    throw error;
  }
  renameSync(draftOf(path), path);
  await flush(dirname(path));
}

async function flush(path: string): Promise<void> {
  const descriptor = openSync(path, 'r');
  await promisify(fsync)(descriptor).finally(() => closeSync(descriptor));
}
