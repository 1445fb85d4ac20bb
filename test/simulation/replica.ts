/** One of several `kitelb serve` processes, each with its own store. The real elector decides when its controller runs. */

import type { Observation } from '../../src/core/audit.ts';
import { NEVER } from '../../src/runtime/clock.ts';
import type { Trigger } from '../../src/runtime/informers.ts';
import { KubeClient } from '../../src/runtime/kube.ts';
import { type Election, LeaderElector, mayCall } from '../../src/runtime/leader-election.ts';
import { beginTerm } from '../../src/runtime/term.ts';
import { Upstream } from '../../src/runtime/upstream.ts';
import type { Call, Caller } from './network.ts';
import { ControllerProcess, KUBE_HOST } from './process.ts';

const UNDECIDED: Election = { role: { kind: 'undecided' }, writableUntilMs: 0, error: undefined };

export class Replica extends ControllerProcess {
  /** Called when it has won the Lease, before its controller starts. */
  onTerm = (_keptStore: boolean): void => {};
  /** Called after each round in which it has kept the Lease. */
  onRenewal = (): void => {};
  /** Whether it has seen another leader since it started. */
  hasFollowed = false;
  #election = UNDECIDED;
  #campaign: { elector: LeaderElector; caller: Caller } | undefined;
  #refusedWrite = false;
  #cancelStart = (): void => {};

  constructor(...parts: ConstructorParameters<typeof ControllerProcess>) {
    super(...parts);
    this.restartIn(0);
  }

  get leads(): boolean {
    return this.#election.role.kind === 'leader';
  }

  override trigger(trigger: Trigger, observations?: Observation[]): void {
    if (this.leads) super.trigger(trigger, observations);
  }

  override refresh(): void {
    if (this.leads) super.refresh();
  }

  /** As on SIGTERM: it stops writing, and then gives the Lease up. */
  async stop(stoppedMs: number): Promise<void> {
    const campaign = this.#campaign;
    this.#campaign = undefined;
    this.crash({ flushed: true, stoppedMs });
    // The Lease runs out instead.
    await campaign?.elector.stop().catch(() => undefined);
  }

  protected override restartIn(delayMs: number): void {
    if (this.#campaign) this.#campaign.caller.alive = false;
    this.#election = UNDECIDED;
    this.hasFollowed = false;
    this.setAlarm(NEVER);
    this.#cancelStart();
    this.#cancelStart = this.clock.after(delayMs, () => this.#start());
  }

  protected override beforeSend(call: Call): void {
    super.beforeSend(call);
    if (mayCall(call.method, this.clock.now(), this.#election.writableUntilMs)) return;
    this.#refusedWrite = true;
    throw new Error('this controller holds no Lease');
  }

  #start(): void {
    const caller = this.newCaller(() => {});
    const clock = this.clockOf(caller);
    const upstream = new Upstream({ fetch: this.network.fetchFor(caller), headers: {} }, undefined, clock);
    const elector = new LeaderElector({
      kube: new KubeClient(upstream, `https://${KUBE_HOST}`),
      clock,
      uptimeMs: () => this.clock.now(),
      identity: caller.name,
      url: 'https://serve.example',
      isFit: () => true,
      onRound: (election) => caller.alive && this.#follow(election),
    });
    this.#campaign = { elector, caller };
    void elector.start();
  }

  #follow(election: Election): void {
    const { role, writableUntilMs } = election;
    const changed = role !== this.#election.role;
    if (!changed && writableUntilMs > this.#election.writableUntilMs) this.onRenewal();
    this.#election = election;
    this.hasFollowed ||= role.kind === 'follower';
    if (changed) {
      this.close();
      this.network.trace(`${this.options.name}is now ${role.kind}`);
      if (role.kind === 'leader') this.onTerm(beginTerm(this.disk, role.succession));
      this.setAlarm(this.leads ? 0 : NEVER);
    } else if (this.#refusedWrite && this.clock.now() < writableUntilMs) {
      this.#refusedWrite = false;
      this.refresh();
    }
  }
}
