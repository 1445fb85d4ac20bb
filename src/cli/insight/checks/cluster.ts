import { type CheckResult, failure, ok } from '../../../core/insight/check-result.ts';
import type { Status } from '../../../core/report.ts';
import { messageOf } from '../../../protocol/log.ts';
import { isPrecious, ManifestSchema, pathOfManifest, shippedManifests } from '../../cluster/manifests.ts';
import { operatorWarnings } from '../../cluster/paperlb-operator.ts';
import { KubeClient } from '../../kube/client.ts';
import type { KubeconfigChoice } from '../../kube/kubeconfig.ts';

export const REINSTALL = 'run "kitelb install" again';
export const NOT_INSTALLED = failure(
  'kitelb is not installed in this cluster',
  'run "kitelb install --url URL", with the https address at which the API server reaches the Worker',
);

/** Gives no client for another cluster than the controller's, where every further check would mislead. */
export async function openCluster(
  choice: KubeconfigChoice,
  status: Status | undefined,
): Promise<{ client?: KubeClient; result: CheckResult }> {
  const remedy = "name the controller's cluster with --kubeconfig or --context";
  try {
    const client = await KubeClient.open(choice);
    const uid = await client.clusterId();
    const served = status?.mode === 'connected' ? status.cluster.id : undefined;
    if (served === undefined || served === uid)
      return { client, result: ok(`the API server answers; its id is ${uid}`) };
    return { result: failure(`the kubeconfig leads to the cluster ${uid}, and the controller has ${served}`, remedy) };
  } catch (error) {
    return { result: failure(messageOf(error), remedy) };
  }
}

/** CRDs and the namespace prove nothing: PaperLB has them too, and an uninstall leaves them. */
export async function isInstalled(client: KubeClient): Promise<boolean> {
  const own = (await shippedManifests()).filter((manifest) => !isPrecious(manifest));
  const found = await Promise.all(own.map((manifest) => client.get(pathOfManifest(manifest), ManifestSchema)));
  return found.some((manifest) => manifest !== undefined);
}

export async function checkRivals(client: KubeClient): Promise<CheckResult[]> {
  const warnings = await operatorWarnings(client);
  return warnings.map((message) => failure(message, "stop it, or the two undo each other's work"));
}
