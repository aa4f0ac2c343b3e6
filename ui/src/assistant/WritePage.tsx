import { Button, Code, Field, Flex, Input, NativeSelect, Stack, Textarea } from "@chakra-ui/react";
import { type FormEvent, type PropsWithChildren, useState } from "react";

import { useApi } from "../api/useApi";
import { Loaded } from "../components/Loaded";
import { Empty, Panel } from "../components/Panel";
import { useHasAssistant } from "../components/StatusGate";
import { Spending } from "./Spending";
import type { Writers, Written } from "./types";
import { useJob } from "./useJob";
import { WrittenView } from "./WrittenView";

const OPTIONS = [
  { hint: "on_failure", kinds: ["inline_function"], label: "Function name", name: "function_name" },
  {
    hint: "day: str, **context",
    kinds: ["task_body", "inline_function"],
    label: "Parameters",
    name: "arguments",
  },
  { hint: "postgres", kinds: ["sql"], label: "Dialect", name: "dialect" },
  {
    hint: "BashOperator",
    kinds: ["operator_config", "dag_spec"],
    label: "Preferred operator",
    name: "operator",
  },
];

function Labelled({ children, label }: PropsWithChildren<{ label: string }>) {
  return (
    <Field.Root flex="1 1 auto" width="auto">
      <Field.Label>{label}</Field.Label>
      {children}
    </Field.Root>
  );
}

type ChoiceProps = { name: string; onChange?: (value: string) => void; options: string[][] };

function Choice({ name, onChange, options }: ChoiceProps) {
  return (
    <NativeSelect.Root size="sm">
      <NativeSelect.Field name={name} onChange={({ target }) => onChange?.(target.value)}>
        {options.map(([value, text]) => (
          <option key={value} value={value}>
            {text}
          </option>
        ))}
      </NativeSelect.Field>
      <NativeSelect.Indicator />
    </NativeSelect.Root>
  );
}

function Writer({ dag_ids, kinds }: Writers) {
  const [kind, setKind] = useState("task_body");
  const [written, setWritten] = useState<Written>();
  const { busy, progress, start } = useJob(setWritten);
  const submit = (event: FormEvent) => {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(event.currentTarget as HTMLFormElement));
    setWritten(undefined);
    start("write", { ...fields, arguments: fields.arguments ? [fields.arguments] : [] });
  };
  return (
    <>
      <Panel title="Write code">
        <Stack
          as="form"
          gap={3}
          onKeyDown={({ ctrlKey, currentTarget, key, metaKey }) =>
            key === "Enter" && (ctrlKey || metaKey) && currentTarget.closest("form")?.requestSubmit()
          }
          onSubmit={submit}
        >
          <Flex gap={3} wrap="wrap">
            <Labelled label="What to write">
              <Choice name="kind" onChange={setKind} options={Object.entries(kinds)} />
            </Labelled>
            {OPTIONS.filter((option) => option.kinds.includes(kind)).map(({ hint, label, name }) => (
              <Labelled key={name} label={label}>
                <Input name={name} placeholder={hint} size="sm" />
              </Labelled>
            ))}
            {dag_ids && (
              <Labelled label="For the Dag">
                <Choice name="dag_id" options={dag_ids.map((id) => [id, id])} />
              </Labelled>
            )}
          </Flex>
          <Labelled label="Description">
            <Textarea name="description" required rows={3} size="sm" />
          </Labelled>
          <Labelled label={kind === "dag_file" ? "The file" : "Code to change (optional)"}>
            <Textarea fontFamily="mono" name="existing" rows={3} size="sm" spellCheck={false} />
          </Labelled>
          <Button alignSelf="start" disabled={busy} size="sm" title="Ctrl+Enter" type="submit">
            Write
          </Button>
        </Stack>
        {progress}
      </Panel>
      {written && (
        <Panel title="Generated code">
          <WrittenView written={written} />
          <Spending {...written} />
        </Panel>
      )}
    </>
  );
}

function Form() {
  return (
    <Loaded from={useApi<Writers>("writers", {}, { live: false })} skeleton={[300]} what="the writer">
      {(writers) =>
        writers.dag_ids?.length === 0 ? (
          <Empty title="You may not use the writer">
            A model costs money, so it needs edit rights on a Dag.
          </Empty>
        ) : (
          <Writer {...writers} />
        )
      }
    </Loaded>
  );
}

export function WritePage() {
  return useHasAssistant() ? (
    <Form />
  ) : (
    <Empty title="The assistant is off">
      To diagnose failures and write checked code, name a model's connection in{" "}
      <Code>[triage] assistant_conn_id</Code>.
    </Empty>
  );
}
