import type { FastifyRequest } from 'fastify';
import { idParams } from '../../api/common.js';
import * as api from '../../api/transactions.js';
import type { HttpApi } from '../../gateway/api.js';
import type { Caller } from '../../gateway/caller.js';
import { allQuery, jsonResponse, type FastifyApp } from '../route.js';

const PROBLEMS = ['forbidden', 'journal_unavailable'] as const;

export function transactionRoutes(app: FastifyApp, gateway: HttpApi): void {
  const { transactions } = gateway;
  // Prepared transactions must not be missed, so an admin sees everyone's without asking for `all`.
  const callerOf = ({
    caller,
    query,
  }: Pick<FastifyRequest, 'caller'> & { query: { all?: boolean } }): Caller =>
    (query.all ?? caller.access === 'admin') ? gateway.overseer(caller) : caller;

  app.route({
    method: 'GET',
    url: '/v1/transactions',
    schema: {
      operationId: 'listTransactions',
      summary: 'List the atomic transactions that are unfinished',
      querystring: allQuery,
      responses: { 200: jsonResponse('The oldest first.', api.transactionList) },
      problems: PROBLEMS,
    },
    handler: (request): Promise<api.TransactionList> => transactions.list(callerOf(request)),
  });

  app.route({
    method: 'GET',
    url: '/v1/transactions/:id',
    schema: {
      operationId: 'getTransaction',
      summary: 'Show the outcome of an atomic query, job or load',
      params: idParams,
      querystring: allQuery,
      responses: { 200: jsonResponse('The transaction.', api.transaction) },
      problems: [...PROBLEMS, 'unknown_transaction'],
    },
    handler: (request): Promise<api.Transaction> => transactions.get(callerOf(request), request.params.id),
  });

  app.route({
    method: 'POST',
    url: '/v1/transactions/recover',
    schema: {
      operationId: 'recoverTransactions',
      summary: 'Try now to finish the transactions whose coordinator is gone',
      querystring: allQuery,
      responses: { 200: jsonResponse('Those that are still unfinished.', api.transactionList) },
      problems: PROBLEMS,
    },
    handler: (request): Promise<api.TransactionList> => transactions.recover(callerOf(request)),
  });

  app.route({
    method: 'POST',
    url: '/v1/transactions/:id/forget',
    schema: {
      operationId: 'forgetTransaction',
      summary: 'Stop trying to finish a decided transaction',
      params: idParams,
      querystring: allQuery,
      responses: { 204: { description: 'Whatever is still prepared must be finished by hand.' } },
      problems: [...PROBLEMS, 'unknown_transaction', 'transaction_undecided'],
    },
    async handler(request, reply) {
      await transactions.forget(callerOf(request), request.params.id);
      return reply.code(204).send();
    },
  });
}
