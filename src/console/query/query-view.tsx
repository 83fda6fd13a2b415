import type { ReactNode } from 'react';
import { Page } from '../ui/layout.js';
import { Empty } from '../ui/states.js';

export default function QueryView(): ReactNode {
  return (
    <Page title="Query">
      <Empty title="Nothing to show" />
    </Page>
  );
}
