import { Flex, Spinner, Stack, Text } from "@chakra-ui/react";
import { useState } from "react";

import { streamed } from "../api/client";
import { useAction } from "../api/useAction";
import { ErrorNotice } from "../components/Notice";

/** Runs one paid request at a time. `progress` shows its steps as they come, or else its error. */
export function useJob<T>(onResult: (result: T) => void) {
  const { busy, error, run } = useAction();
  const [steps, setSteps] = useState<string[]>([]);
  const start = (route: string, body: object) =>
    run(() => {
      setSteps([]);
      return streamed<T>(route, body, (text) => setSteps((old) => [...old, text])).then(onResult);
    });
  const progress = busy ? (
    <Stack aria-label="Progress" color="fg.muted" fontSize="sm" gap={1} role="status">
      {steps.map((text, index) => (
        <Text key={index} truncate>
          {text}
        </Text>
      ))}
      <Flex align="center" gap={2}>
        <Spinner size="xs" /> Working
      </Flex>
    </Stack>
  ) : (
    <ErrorNotice error={error} />
  );
  return { busy, progress, start };
}
