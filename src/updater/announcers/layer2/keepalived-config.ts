import { userInfo } from 'node:os';
import { familyOf } from '../../linux/ip.ts';
import { digestOf } from '../announcer.ts';
import { block } from '../block.ts';
import { hostPrefix } from '../interfaces.ts';
import type { Rank } from './rank.ts';

/** What the file `priority` adds to the base. No backup outranks a master, so a host that comes back takes nothing. */
export const PRIORITY_STEPS: Record<Rank | 'fault', number> = { fault: -255, standby: 0, holder: 10, successor: 20 };

export interface VrrpInstance {
  /** Names the config and its cluster. */
  key: string;
  device: string;
  source: string;
  peers: readonly string[];
  addresses: readonly string[];
}

export function routerIdOf(key: string): number {
  return (digestOf(key).readUInt32BE(0) % 255) + 1;
}

/**
 * The only address in the adverts: a link-local one, made from the key. So hosts agree on the adverts while their
 * Services differ, and two configs with one router id drop each other's. The host that has it is the master.
 */
export function markerOf({ key, source }: Pick<VrrpInstance, 'key' | 'source'>): string {
  const digest = digestOf(key);
  // Clouds and clusters keep their well-known services outside 169.254.32.0 to 169.254.159.255.
  if (familyOf(source) === 4) return `169.254.${32 + (digest.readUInt8(4) % 128)}.${digest.readUInt8(5)}`;
  return `fe80::${[4, 6, 8].map((offset) => (digest.readUInt16BE(offset) | 1).toString(16)).join(':')}`;
}

/** Paths are relative to keepalived's folder, where it runs. */
export function keepalivedConfig(instance: VrrpInstance): string {
  const { key, device, source, peers, addresses } = instance;
  const marker = markerOf(instance);
  // An IPv6 address is deprecated, so that the host's own connections do not start from it.
  const entry = (address: string): string =>
    `${hostPrefix(address)}${familyOf(address) === 6 ? ' preferred_lft 0' : ''}`;
  const watch = (link: string, ...more: string[]): string =>
    block(`vrrp_script ${link}`, [
      `script "/usr/bin/env test -e ${link}"`,
      'interval 1',
      'timeout 5',
      'fall 4',
      ...more,
    ]);
  return [
    block('global_defs', [
      // Without it, keepalived starts by looking up the host's name, and the resolver may be at an address of the pool.
      'router_id kitelb',
      'vrrp_version 3',
      // Real-time priority would have the kernel kill it, when a reload takes over 10 ms.
      'vrrp_priority -20',
      'max_auto_priority -1',
      `script_user ${userInfo().username}`,
    ]),
    block('track_file priority', ['file priority']),
    watch('balancer'),
    // A master without its updater learns of no new Service. After `preempt_delay`, a backup that has one takes over.
    watch('updater', 'weight -50'),
    block('vrrp_instance kitelb', [
      `interface ${device}`,
      `virtual_router_id ${routerIdOf(key)}`,
      'priority 90',
      'advert_int 0.1',
      'preempt_delay 60',
      `unicast_src_ip ${source}`,
      'check_unicast_src',
      // With no peer it would multicast, and would give up its addresses when the first peer came.
      block('unicast_peer', peers.length > 0 ? peers : [marker]),
      'garp_master_repeat 3',
      'garp_master_delay 1',
      'garp_lower_prio_repeat 3',
      'garp_lower_prio_delay 1',
      'garp_master_refresh 30',
      // Otherwise each advert of another config with this router id would put off the master's next one.
      'lower_prio_no_advert true',
      // The master that yields says so, which makes the survivor claim the addresses again.
      'higher_prio_send_advert true',
      block('virtual_ipaddress', [familyOf(marker) === 4 ? `${entry(marker)} scope host` : entry(marker)]),
      ...(addresses.length > 0 ? [block('virtual_ipaddress_excluded', [...addresses].sort().map(entry))] : []),
      block('track_file', ['priority weight 1']),
      block('track_script', ['balancer', 'updater']),
    ]),
  ].join('');
}
