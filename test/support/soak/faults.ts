// What happens to the soak's callers. Every fault ends by itself.
import { setTimeout as delay } from 'node:timers/promises';
import { expectStatus, type Action } from './action.js';
import { TARGETS } from './fleet.js';

/** Longer than pgfan waits for a login, or for a cancel to be confirmed. */
const LONG_STALL_MS = 2300;

export const SERVER_FAULTS: Record<string, Action> = {
  async cut({ fleet, random }) {
    fleet.proxy.cut({ reset: random.oneIn(2) });
  },
  async cutMidMessage({ fleet, random }) {
    fleet.proxy.cutAfter(random.between(0, 400), random.pick(['toServer', 'toClient']));
  },
  async stall({ fleet: { proxy }, random }) {
    proxy.stall(random.pick([undefined, 'toServer', 'toClient']));
    await delay(random.oneIn(10) ? LONG_STALL_MS : random.between(20, 200));
    if (random.oneIn(2)) proxy.cut();
    proxy.resume();
  },
  async lateCancels({ fleet: { proxy }, random }) {
    proxy.delayCancels(random.between(20, 200));
    await delay(200);
    proxy.releaseCancels();
  },
  async terminate({ fleet, random }) {
    await fleet.backends('pg_terminate_backend(pid)', `pid % 3 = ${random.between(0, 2)}`);
  },
};

export const ADMIN_ACTIONS: Record<string, Action> = {
  async cancel({ pgfan: { admin }, random }) {
    const position = random.between(0, 1000);
    const listed = await admin.call('GET', `/v1/activity?all=true&blockers=${random.oneIn(3)}`);
    expectStatus(listed, 200);
    const work = listed.body.activity[position % listed.body.activity.length];
    if (work) expectStatus(await admin.call('POST', `/v1/activity/${work.id}/cancel?all=true`), 204, 404);
  },
  async pause({ pgfan: { admin }, random }) {
    const path = `/v1/connections/${random.pick(TARGETS)}`;
    const paused = await admin.call('POST', `${path}/pause`, { timeoutMs: random.between(0, 300) });
    await delay(random.between(0, 50));
    expectStatus(await admin.call('POST', `${path}/resume`), 200);
    expectStatus(paused, 200, 409);
  },
  async reconnect({ pgfan, random }) {
    expectStatus(await pgfan.admin.call('POST', `/v1/connections/${random.pick(TARGETS)}/reconnect`), 200);
  },
  async reload({ pgfan, fleet, random }) {
    const [poolMax, budget, revision] = [random.between(3, 5), random.between(6, 9), random.between(0, 1)];
    pgfan.reload(fleet.settings({ poolMax, budget, revision }));
  },
};
