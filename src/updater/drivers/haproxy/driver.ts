import { mkdirSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { messageOf } from '../../../protocol/log.ts';
import type { HostWarning, Traffic } from '../../../protocol/whole-state.ts';
import type { Driver, DriverListener, DriverOptions, Failure } from '../../driver.ts';
import { ifPossible, writeIfChanged } from '../../files.ts';
import { openFilesMax } from '../limits.ts';
import { findProgram, run, unprivilegedAccount } from '../programs.ts';
import { blame } from './blame.ts';
import { Counters } from './counters.ts';
import { Master } from './master.ts';
import { type Config, type GlobalOptions, RANGE_FILE_PREFIX, renderConfig } from './render.ts';
import { Runtime } from './runtime.ts';

/** Older ones list their processes in another format, and cannot add a checked server while they run. */
const VERSION_MIN = { major: 2, minor: 5 };

export async function openHaproxy(options: DriverOptions): Promise<Driver> {
  const program = findProgram('haproxy', 'haproxy', options.log);
  const { ok, stdout, stderr } = await run([program, '-v']);
  if (!ok) throw new Error(`"${program} -v" failed: ${stderr}`);
  const [, major, minor] = / version (\d+)\.(\d+)/.exec(stdout) ?? [];
  if ((Number(major) - VERSION_MIN.major || Number(minor) - VERSION_MIN.minor) < 0) {
    const needed = `kitelb needs ${VERSION_MIN.major}.${VERSION_MIN.minor} or later`;
    throw new Error(
      `${program} is HAProxy ${major}.${minor}, and ${needed}. Upgrade it, or use --driver nftables or nginx`,
    );
  }
  return new HaproxyDriver(program, options);
}

/** Changes of targets go through the runtime API. Anything else takes a reload. */
class HaproxyDriver implements Driver {
  readonly name = 'haproxy';
  readonly usesSockets = true;
  readonly capabilities = ['ipv6', 'bind', 'sourceRanges', 'affinity', 'proxyProtocol', 'timeouts', 'weights'] as const;
  private readonly configPath: string;
  private readonly global: GlobalOptions;
  private readonly master: Master;
  private readonly runtime: Runtime;
  private readonly counters: Counters;

  constructor(
    program: string,
    private readonly options: DriverOptions,
  ) {
    const { directory, drainSeconds } = options;
    this.configPath = join(directory, 'haproxy.cfg');
    this.global = { drainSeconds, openFilesMax: openFilesMax(), account: unprivilegedAccount() };
    this.master = new Master(program, this.configPath, options);
    this.runtime = new Runtime(directory, drainSeconds && drainSeconds * 1000);
    this.counters = new Counters(this.master);
  }

  async apply(listeners: readonly DriverListener[]): Promise<Failure[]> {
    const config = renderConfig(listeners, this.global);
    const wasRunning = (await this.master.settled()) !== undefined;
    mkdirSync(this.options.directory, { recursive: true });
    for (const [name, text] of config.rangeFiles) writeIfChanged(join(this.options.directory, name), text);
    writeIfChanged(this.configPath, config.text);
    if (wasRunning && (await this.changeInPlace(config))) return [];

    // A worker with no connections ends at once, and its counters with it.
    await this.counters.read();
    const complaint = await this.master.load();
    if (complaint === undefined) {
      this.master.daemon.watch();
      this.counters.totals.retainLabels(listeners.map(({ label }) => label));
      this.runtime.forgetDraining();
      this.removeRangeFilesBut(config.rangeFiles);
      if (wasRunning) this.options.onReload();
      return [];
    }
    const failures = blame(complaint, config.text, listeners);
    if (failures.length === 0) throw new Error(`HAProxy did not take the new config: ${complaint}`);
    return failures;
  }

  isRunning(): boolean {
    return this.master.daemon.master !== undefined;
  }

  isFrozen(): boolean {
    return this.master.daemon.isFrozen;
  }

  pid(): number | undefined {
    return this.master.daemon.master?.pid;
  }

  warnings(): HostWarning[] {
    return this.master.daemon.warnings;
  }

  async traffic(): Promise<Map<string, Traffic>> {
    await this.counters.read();
    return this.counters.totals.all();
  }

  clearAway(): Promise<void> {
    return this.master.daemon.clearAway();
  }

  async tidy(): Promise<void> {
    this.master.daemon.tidy();
    await this.runtime.removeDrained();
  }

  stop(): Promise<void> {
    return this.master.daemon.stop();
  }

  private removeRangeFilesBut(wanted: Config['rangeFiles']): void {
    const { directory } = this.options;
    const unused = readdirSync(directory).filter((name) => name.startsWith(RANGE_FILE_PREFIX) && !wanted.has(name));
    for (const name of unused) ifPossible(() => rmSync(join(directory, name)));
  }

  private async changeInPlace({ shape, servers }: Config): Promise<boolean> {
    let cause: string | undefined;
    try {
      if ((await this.runtime.shape()) !== shape) return false;
      cause = await this.runtime.setServers(servers);
    } catch (error) {
      cause = messageOf(error);
    }
    if (cause !== undefined)
      this.options.log('warn', 'cannot change targets in place, so HAProxy is reloaded', { cause });
    return cause === undefined;
  }
}
